package tokenizer

// addedTokens is a trie of the tokens that are found by their text. Node 0 is the root.
type addedTokens struct {
	opens [256]bool // the bytes that begin a token
	edges map[edge]int32
	ends  []int32 // for each node, the token that ends there or noToken
}

type edge struct {
	from  int32
	label byte
}

func (a *addedTokens) insert(text string, id int32) {
	if text == "" {
		return
	}
	if a.edges == nil {
		a.edges = map[edge]int32{}
		a.ends = []int32{noToken}
	}
	a.opens[text[0]] = true
	var node int32
	for i := range len(text) {
		e := edge{node, text[i]}
		node = a.edges[e]
		if node == 0 {
			node = int32(len(a.ends))
			a.edges[e] = node
			a.ends = append(a.ends, noToken)
		}
	}
	a.ends[node] = id
}

// longest returns the longest token that text begins with, or noToken.
func (a *addedTokens) longest(text string) (length int, id int32) {
	id = noToken
	var node int32
	for i := range len(text) {
		node = a.edges[edge{node, text[i]}]
		if node == 0 {
			break
		}
		if a.ends[node] != noToken {
			length, id = i+1, a.ends[node]
		}
	}
	return length, id
}

// mayBegin reports whether text begins with a token, or is the beginning of one.
func (a *addedTokens) mayBegin(text string) bool {
	var node int32
	for i := range len(text) {
		node = a.edges[edge{node, text[i]}]
		if node == 0 || a.ends[node] != noToken {
			break
		}
	}
	return node != 0
}

// find returns the leftmost token at or after the offset from, skipping any that begins at a barred offset. If there is
// none, it returns an empty span at the end of the text, and noToken.
func (a *addedTokens) find(text string, from int, barred []bool) (start, end int, id int32) {
	for i := from; i < len(text); i++ {
		if a.opens[text[i]] && (barred == nil || !barred[i]) {
			if length, id := a.longest(text[i:]); id != noToken {
				return i, i + length, id
			}
		}
	}
	return len(text), len(text), noToken
}
