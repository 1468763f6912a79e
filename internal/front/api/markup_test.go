package api_test

import (
	"strings"
	"testing"

	"strata/internal/front/api/apitest"
)

func TestEveryAPITellsCallsFromQuotedMarkup(t *testing.T) {
	edit := call("edit", "text", "ls")
	fenced := "```\n" + edit + "\n```\nI have not run it."
	const span = "It looks for `<tool_call>` and then a name."
	for _, w := range wires {
		c := scripted(t, w, apitest.Script{})
		for _, row := range []struct {
			written, reasoning, text string
			calls                    int
		}{
			{written: fenced, text: fenced},
			{written: span, text: span},
			{written: "A stray `\n" + edit, text: "A stray `", calls: 1},
			{written: "So.\n" + strings.TrimPrefix(edit, "<tool_call>\n"), text: "So.", calls: 1},
			{written: "It is `</think>`." + endThought + "So.", reasoning: "It is `</think>`.", text: "So."},
		} {
			for _, size := range []int{1, 3, 7} { // no piece has the whole of </think>
				c.engine.Follow(apitest.Script{Text: row.written, Cuts: []int{size}})
				q := question{tools: editTools, direct: row.reasoning == ""}
				whole := c.whole(q)
				streamed, _ := c.streamed(q)
				if whole.String() != streamed.String() || whole.Reasoning != row.reasoning || whole.Text != row.text ||
					len(whole.Calls) != row.calls {
					t.Errorf("%s: %q\nwhole    %s\nstreamed %s", w.name, row.written, &whole, &streamed)
				}
			}
		}
	}
}

func TestEveryAPILeavesOutTheMarkupOfACutCall(t *testing.T) {
	written := call("edit", "text", "ls")
	for _, w := range wires {
		c := scripted(t, w, apitest.Script{Text: written, Cuts: []int{1}})
		for limit := 1; limit <= len(written); limit++ {
			q := question{tools: editTools, direct: true, limit: limit}
			whole := c.whole(q)
			if streamed, _ := c.streamed(q); whole.Text != "" || streamed.Text != "" || whole.Ending != "length" {
				t.Errorf("%s: after %d tokens\nwhole    %s\nstreamed %s", w.name, limit, &whole, &streamed)
			}
		}
	}
}
