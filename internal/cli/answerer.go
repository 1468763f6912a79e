package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/hub"
	"strata/internal/text/shell"
	"strata/internal/tools/client"
)

// lookTimeout is how long a silent program on the port can hold up a run that needs no server.
const lookTimeout = 5 * time.Second

// answerFlags are the flags of the engine that change its answers, and not only its speed or its use of memory.
var answerFlags = []string{"--max-context", "--ctx-size", "--kv", "--ple-gguf", "--mmproj", "--picture-tokens"}

// answerer is a model that run can talk to: a server's, or one in this process.
type answerer struct {
	name     string
	pictures bool
	chat     func(context.Context, chat.Conversation, generate.Options, client.Listener) (generate.Outcome, error)
}

// findServer returns the running server's model if that is the one to use, and nil if run must load its own.
func (c *runCommand) findServer(ctx context.Context, named string, from *configuration) (*answerer, error) {
	if c.Local {
		return nil, nil
	}
	server, err := c.client()
	if err != nil {
		return nil, err
	}
	look, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	status, err := server.Status(look)
	if err == nil {
		status, err = awaitStatus(ctx, server, status, func(s client.Status) bool { return s.Model.Name != "" })
	}
	var reason error // why a server of ours will not do
	switch {
	case ctx.Err() != nil, err != nil && c.URL != "", errors.Is(err, client.ErrKey) && named == "":
		return nil, err
	case errors.Is(err, client.ErrKey):
		reason = err
	case err != nil:
		return nil, nil // no server of ours is there
	case status.State == client.Draining:
		reason = fmt.Errorf("the server at %s is stopping", server.URL)
	case named != "" && !isServed(ctx, named, status.Model, c.stateDir()):
		reason = fmt.Errorf("the server at %s has another model, %s, which `strata load` can switch",
			server.URL, shell.Name(status.Model.Name))
	default:
		reason = c.checkFlags(server, status.Model, from)
		if reason != nil && named == "" && status.Model.Path != "" {
			c.Model = status.Model.Path
		}
	}
	if reason == nil {
		return servedModel(server, status.Model), nil
	}
	if c.URL != "" {
		return nil, reason
	}
	notef("(not using the server: %v)", reason)
	return nil, nil
}

// checkFlags fails if the server's answers might not be those that the command line asks for.
func (c *runCommand) checkFlags(server client.Client, m client.Model, from *configuration) error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	flags := slices.DeleteFunc(from.givenOf(new(options), "state-dir"), func(flag string) bool {
		sameContext := (flag == "--max-context" || flag == "--ctx-size") && settings.MaxContext == m.Context
		sameSight := flag == "--mmproj" && m.Pictures == (c.MMProj != hub.NoTower)
		return sameContext || sameSight
	})
	for _, flag := range flags {
		if slices.Contains(answerFlags, flag) {
			return fmt.Errorf("%s cannot apply to the one at %s, which has its own settings", flag, server.URL)
		}
	}
	if len(flags) > 0 {
		notef("(ignoring %s: the server at %s answers; --local loads a second copy of the model)",
			strings.Join(flags, ", "), server.URL)
	}
	return nil
}

func servedModel(server client.Client, m client.Model) *answerer {
	return &answerer{name: m.Name, pictures: m.Pictures, chat: server.Chat}
}

func loadedModel(m *generate.Model) *answerer {
	answer := func(
		ctx context.Context, conversation chat.Conversation, o generate.Options, l client.Listener,
	) (generate.Outcome, error) {
		job, err := m.Chat(conversation, generate.ToolUse{}, o)
		if err != nil {
			return generate.Outcome{}, err
		}
		return job.Run(ctx, func(s generate.Step) error {
			for _, e := range s.Events {
				if err := l.Event(e); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return &answerer{name: m.Name, pictures: m.ReadsPictures(), chat: answer}
}
