package generate

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	"strata/internal/front/chat"
)

// callMemoryBytes holds the calls of many long conversations. If one is forgotten, the prompt from there on may have to
// be prefilled again.
const callMemoryBytes = 64 << 20

// callMemory keeps the calls that the model made, by id. Some clients tidy a call before they send it back in the
// history, and the prefix cache matches only a prompt that has the call exactly as the model wrote it.
type callMemory struct {
	mu    sync.Mutex
	calls map[string]chat.ToolCall
	order []string // ids, least recently made first
	bytes int
}

func callSize(c chat.ToolCall) int { return 200 + len(c.Name) + len(c.Arguments) }

func (m *callMemory) add(call chat.ToolCall) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls == nil {
		m.calls = map[string]chat.ToolCall{}
	}
	m.calls[call.ID] = call
	m.order = append(m.order, call.ID)
	m.bytes += callSize(call)
	for m.bytes > callMemoryBytes {
		oldest := m.order[0]
		m.order = m.order[1:]
		m.bytes -= callSize(m.calls[oldest])
		delete(m.calls, oldest)
	}
}

func (m *callMemory) get(id string) chat.ToolCall {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls[id]
}

// restore returns the messages with each tidied call as the model wrote it. One that was really changed stays so.
func (m *callMemory) restore(messages []chat.Message) []chat.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		calls := slices.Clone(messages[i].ToolCalls)
		for j, sent := range calls {
			made := m.get(sent.ID)
			changed := made.Name == sent.Name && made.Arguments != sent.Arguments
			if changed && onlyTidied(made.Arguments, sent.Arguments) {
				calls[j] = made
			}
		}
		messages[i].ToolCalls = calls
	}
	return messages
}

// onlyTidied reports whether arguments differ in no more than the order of their keys, added ones, white space at the
// ends of lines and a command's leading change of folder.
func onlyTidied(madeText, sentText string) bool {
	var made, sent map[string]any
	if json.Unmarshal([]byte(madeText), &made) != nil || json.Unmarshal([]byte(sentText), &sent) != nil {
		return false
	}
	for key, value := range made {
		was, wasText := value.(string)
		is, isText := sent[key].(string)
		if wasText && isText && sameText(was, is) {
			continue
		}
		if !reflect.DeepEqual(value, sent[key]) {
			return false
		}
	}
	return true
}

func sameText(was, is string) bool {
	if _, command, found := strings.Cut(was, " && "); found && strings.HasPrefix(was, "cd ") && command == is {
		return true
	}
	return slices.EqualFunc(strings.Split(was, "\n"), strings.Split(is, "\n"), func(a, b string) bool {
		return strings.TrimRight(a, " \t\r") == strings.TrimRight(b, " \t\r")
	})
}
