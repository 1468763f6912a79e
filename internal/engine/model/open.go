package model

import (
	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// Open builds the model that the settings name. It reads the files' headers, and keeps them open until Close.
func Open(fsys storage.FS, s contract.Settings) (m *Model, err error) {
	var opened []*gguf.Files
	defer func() {
		if err != nil {
			closeAll(opened)
		}
	}()
	files, err := gguf.Open(fsys, s.Model)
	if err != nil {
		return nil, err
	}
	opened = append(opened, files)

	o := Options{Cache: quant.F16}
	if s.Int8KV {
		o.Cache = quant.Q8_0
	}
	if s.Table != "" {
		if o.Table, err = gguf.OpenFile(fsys, s.Table); err != nil {
			return nil, err
		}
		opened = append(opened, o.Table)
	}
	if s.Draft != "" {
		if o.Draft, err = gguf.Open(fsys, s.Draft); err != nil {
			return nil, err
		}
		opened = append(opened, o.Draft)
	} else if HasDraftLayer(files) {
		o.Draft = files
	}
	if s.Window == 1 {
		o.Draft = nil
	}
	m, err = New(files, o)
	if err != nil && o.Draft == files && hasOllamaDraft(files) {
		// No key announces these tensors, and ollama itself passes over those that it can't use.
		o.Draft = nil
		m, err = New(files, o)
	}
	if err != nil {
		return nil, err
	}
	m.files = opened
	return m, nil
}

// Files is the header of a model that Open returned.
func (m *Model) Files() *gguf.Files { return m.files[0] }

// Close closes the files that Open opened.
func (m *Model) Close() { closeAll(m.files) }

func closeAll(all []*gguf.Files) {
	for _, files := range all {
		_ = files.Close() // they were only read
	}
}
