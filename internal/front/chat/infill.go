package chat

import (
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/text/tokenizer"
)

// Gap is a place in a file that the model is to fill in.
type Gap struct {
	Prefix, Suffix string // the text before it and after it
	Begun          string // the start of what goes in it
	Files          []File // others of the same project
}

// File is a named text.
type File struct{ Name, Text string }

// infillMarks are a vocabulary's fill-in-the-middle tokens, as it spells them. One that it lacks is empty.
type infillMarks struct{ prefix, suffix, middle, pad, repo, file string }

// readInfillMarks takes each token from the file's keys or, since many files have none, by the makers' spellings.
func readInfillMarks(meta gguf.Metadata, tok *tokenizer.Tokenizer) infillMarks {
	find := func(keys, spellings string) string {
		var named []string
		for key := range strings.FieldsSeq(keys) {
			if id, ok := meta.Int("tokenizer.ggml." + key + "_token_id"); ok && id < tok.Size() {
				named = append(named, tok.Piece(int32(id)))
			}
		}
		for _, spelling := range append(named, strings.Fields(spellings)...) {
			if _, ok := tok.Added(spelling); ok {
				return spelling
			}
		}
		return ""
	}
	return infillMarks{
		prefix: find("fim_pre prefix", "<|fim_prefix|> <fim_prefix> <fim-prefix> <｜fim▁begin｜> <PRE> ▁<PRE>"),
		suffix: find("fim_suf suffix", "<|fim_suffix|> <fim_suffix> <fim-suffix> <｜fim▁hole｜> <SUF> ▁<SUF>"),
		middle: find("fim_mid middle", "<|fim_middle|> <fim_middle> <fim-middle> <｜fim▁end｜> <MID> ▁<MID>"),
		pad:    find("fim_pad", "<|fim_pad|> <fim_pad> <fim-pad>"),
		repo:   find("fim_rep", "<|repo_name|> <|fim_repo|> <reponame>"),
		file:   find("fim_sep", "<|file_sep|>"),
	}
}

// CanInfill reports whether the vocabulary has the tokens that mark a gap.
func (m *Processor) CanInfill() bool {
	return m.infill.prefix != "" && m.infill.suffix != "" && m.infill.middle != ""
}

// Infill returns the prompt for a gap, and the tokens that end its filling. Whatever the gap spells is plain text.
func (m *Processor) Infill(g Gap) (prompt, ends []int32) {
	marks, quote := m.infill, m.Tokenizer.Quote
	var text strings.Builder
	// Models learn a project as its name, then each file's name and text. Clients name neither it nor the gap's file.
	asProject := len(g.Files) > 0 && marks.repo != "" && marks.file != ""
	if asProject {
		text.WriteString(marks.repo + "project\n")
	}
	for _, file := range g.Files {
		if asProject {
			text.WriteString(marks.file + quote(file.Name) + "\n")
		}
		text.WriteString(quote(file.Text))
	}
	if asProject {
		text.WriteString(marks.file + "file\n")
	}
	text.WriteString(marks.prefix + quote(g.Prefix) + marks.suffix + quote(g.Suffix) + marks.middle + quote(g.Begun))
	prompt, _ = m.Tokenizer.EncodeQuoted(text.String())

	for _, mark := range []string{marks.prefix, marks.suffix, marks.middle, marks.pad, marks.repo, marks.file} {
		if id, ok := m.Tokenizer.Added(mark); ok {
			ends = append(ends, id)
		}
	}
	return prompt, ends
}
