package hub

import (
	"context"
	"os"

	"strata/internal/contract"
	"strata/internal/files/gguf"
)

// Apply returns the settings with the model's files filled in, and the keys of its header. A draft layer or a
// vision tower that the settings name takes the place of the model's own, and is converted if it must be.
func (m Resolved) Apply(ctx context.Context, s contract.Settings, o Options) (contract.Settings, gguf.Metadata, error) {
	files, err := gguf.Open(s.FS(), m.Path)
	if err != nil {
		return s, nil, err
	}
	defer files.Close()
	if err := files.CheckIsModel(); err != nil {
		return s, nil, err
	}
	s.Model = m.Path
	named := s.Tower != ""
	if s.Tower, err = newResolver(o, os.Getenv).tower(ctx, m, files, s.Tower); err != nil {
		return s, nil, err
	}
	s.TowerFound = s.Tower != "" && !named
	if s.Draft == "" {
		s.Draft = m.Draft
		return s, files.Meta, nil
	}
	s.Draft, err = ResolveDraft(ctx, s.Draft, files, o)
	return s, files.Meta, err
}
