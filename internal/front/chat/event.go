package chat

// EventKind says what an Event carries.
type EventKind uint8

// The kinds of event. A call is one EventCall, then the EventArguments that add up to its JSON, then one EventCallEnd.
const (
	EventReasoning EventKind = iota + 1 // Text continues the reasoning
	EventText                           // Text continues the answer
	EventCall                           // Text is the name of the tool that is being called
	EventArguments                      // Text continues the call's arguments
	EventCallEnd                        // no Text
)

// Event is a step of an answer. Its Text is valid UTF-8.
type Event struct {
	Kind EventKind
	Text string
	Call int    // which of the answer's calls this is about, from 0
	ID   string // of an EventCall. The parser leaves it empty, since each protocol has its own form.
}

// Collect adds up the events of an answer.
func Collect(events []Event) Message {
	var reasoning, content []byte
	var arguments [][]byte
	answer := Message{Role: RoleAssistant}
	for _, e := range events {
		switch e.Kind {
		case EventReasoning:
			reasoning = append(reasoning, e.Text...)
		case EventText:
			content = append(content, e.Text...)
		case EventCall:
			answer.ToolCalls = append(answer.ToolCalls, ToolCall{ID: e.ID, Name: e.Text})
			arguments = append(arguments, nil)
		case EventArguments:
			arguments[e.Call] = append(arguments[e.Call], e.Text...)
		case EventCallEnd:
		}
	}
	answer.Reasoning, answer.Content = string(reasoning), string(content)
	for i, text := range arguments {
		answer.ToolCalls[i].Arguments = string(text)
	}
	return answer
}
