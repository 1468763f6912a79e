// Scripted is the real server, template and parser over an engine that follows rules. It lets end-to-end tests put
// real clients through work that no tiny model can do.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"strings"
	"time"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/front/api"
	"strata/internal/front/api/anthropic"
	"strata/internal/front/api/apitest"
	"strata/internal/front/api/openai"
	"strata/internal/front/api/responses"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/front/models"
)

const contextTokens = 131072

// rule is the answer to the prompts that hold a text.
type rule struct {
	When            string
	Reasoning, Text string // the first only if the prompt has opened the reasoning
	Wait            time.Duration
	Fails           bool // in place of ending
	Once            bool

	used bool
}

type rules []rule

// script follows the first rule that applies.
func (rules rules) script(prompt string) apitest.Script {
	for i, r := range rules {
		if r.Once && r.used || !strings.Contains(prompt, r.When) {
			continue
		}
		rules[i].used = true
		script := apitest.Script{Text: r.Text, Wait: r.Wait}
		if strings.HasSuffix(prompt, "<think>\n") {
			script.Text = r.Reasoning + "\n</think>\n\n" + r.Text
		}
		if r.Fails {
			script.Err = fmt.Errorf("%w: table.gguf", contract.ErrUnavailable)
		}
		return script
	}
	return apitest.Script{}
}

func main() {
	model := flag.String("model", "", "a GGUF file, for its vocabulary and template")
	tower := flag.String("mmproj", "", "a vision tower, for the sizes of pictures")
	text := flag.String("rules", "[]", "the rules, in JSON")
	key := flag.String("api-key", "", "the key that requests need")
	port := flag.String("port", "0", "the port on loopback")
	flag.Parse()
	log.Fatal(serve(context.Background(), *model, *tower, *text, *key, *port))
}

func serve(ctx context.Context, path, tower, rulesText, key, port string) error {
	var rules rules
	if err := json.Unmarshal([]byte(rulesText), &rules); err != nil {
		return err
	}
	files, err := gguf.Open(storage.FS{}, path)
	if err != nil {
		return err
	}
	defer files.Close()
	text, err := chat.New(files.Meta, slog.Default())
	if err != nil {
		return err
	}
	slot := new(models.Slot)
	server := api.NewServer(api.Options{Models: slot, APIKey: key, Protocol: openai.Protocol{}, Log: slog.Default()})
	openai.Register(server)
	responses.Register(server)
	anthropic.Register(server)
	e := apitest.NewEngine(text.Tokenizer, contextTokens, apitest.Script{Remembers: true, For: rules.script})
	model := &generate.Model{Name: apitest.ModelName, Engine: e, Text: text}
	model.OpenTower(contract.Settings{Tower: tower})
	slot.Set(model)

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+port)
	if err != nil {
		return err
	}
	fmt.Printf("serving at http://%s/v1\n", listener.Addr())
	return server.Serve(ctx, listener)
}
