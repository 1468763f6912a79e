package chat

import (
	"fmt"

	"strata/internal/front/chat/template"
)

// sortTools returns the tools that the prompt opens with, and those that the answer may call.
func sortTools(c Conversation) (listed, callable []Tool) {
	offered := map[string]bool{} // for each tool that the history mentions, whether it is on offer at the end
	for _, m := range c.Messages {
		for _, call := range m.ToolCalls {
			if _, known := offered[call.Name]; !known {
				offered[call.Name] = true
			}
		}
		for _, part := range m.Parts {
			if part.Tool != "" {
				offered[part.Tool] = !part.Withdrawn
			}
		}
	}
	for _, tool := range c.Tools {
		if !tool.Deferred {
			listed = append(listed, tool)
		}
		if is, known := offered[tool.Name]; is || !known && !tool.Deferred {
			callable = append(callable, tool)
		}
	}
	if len(listed) == 0 { // a template explains how to call tools only if some are listed
		listed = callable
	}
	return listed, callable
}

// unshownTools are the deferred tools that the prompt has yet to define, by name.
type unshownTools map[string]Tool

func deferredTools(tools []Tool) unshownTools {
	unshown := unshownTools{}
	for _, tool := range tools {
		if tool.Deferred {
			unshown[tool.Name] = tool
		}
	}
	return unshown
}

// describeChange tells the model of a tool that comes or goes in mid-conversation, and defines it the first time.
func (u unshownTools) describeChange(part Part) string {
	if part.Withdrawn {
		return fmt.Sprintf("The function %s is no longer available.", part.Tool)
	}
	text := fmt.Sprintf("The function %s is now available.", part.Tool)
	if tool, ok := u[part.Tool]; ok {
		delete(u, part.Tool)
		if value, err := toolValue(tool); err == nil {
			text += "\n<tools>\n" + template.JSON(value) + "\n</tools>"
		}
	}
	return text
}
