package model

import "strata/internal/engine/device"

// TakesPictures reports whether the architecture can place a picture's tokens.
func (m *Model) TakesPictures() bool { return m.takesPictures }

// SetPictures says where the sequence's pictures are, both those that it has read and those to come.
func (s *Sequence) SetPictures(pictures device.Pictures) { s.pictures = pictures }

// ropeSections reads how the rope's pairs are divided among a token's coordinates, under llama.cpp's key or one of
// ollama's. Like transformers, it falls back on the released models' sections.
func (b *builder) ropeSections() [3]int {
	for _, key := range []string{"rope.dimension_sections", "rope.mrope_section", "mrope_sections"} {
		if sections, _ := b.meta.Ints(b.prefix + key); len(sections) >= 3 {
			return [3]int(sections)
		}
	}
	return [3]int{11, 11, 10}
}

// embedPictures puts the tower's embeddings in place of the pads' among a slice's rows. The draft layer keeps the
// pads', as vLLM's does.
func (p *Pass) embedPictures(s *slice, residual device.Buffer) {
	width := p.runner.model.Width
	for _, span := range p.spans {
		for i, picture := range span.Pictures {
			from, to := max(picture.At, span.Position), min(picture.End(), span.Position+span.Rows)
			if from >= to {
				continue
			}
			embeddings := p.given[p.rowParts[s.first+span.First]].Embeddings[i]
			mark := p.Mark()
			rows := p.Rows(residual, span.First+from-span.Position, to-from)
			p.SetStreams(rows, p.Upload(embeddings[(from-picture.At)*width:(to-picture.At)*width], width))
			p.Release(mark)
		}
	}
}
