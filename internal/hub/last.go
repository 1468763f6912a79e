package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

const (
	lastModelFile    = "last-model.json"
	lastModelVersion = 1
)

type lastModel struct {
	Version  int    `json:"version"`
	Model    string `json:"model"`
	Checksum string `json:"checksum"`
}

// Remember makes m, which came from Resolve, the model that the empty name resolves to.
// Call it once the model has loaded, so that a bad one never becomes the default.
func Remember(stateDir string, m Resolved) error {
	if m.source == "" {
		return errors.New("only a resolved model can be remembered")
	}
	if err := os.MkdirAll(stateDir, privateFolder); err != nil {
		return err
	}
	return writeFile(filepath.Join(stateDir, lastModelFile), privateFile, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(lastModel{lastModelVersion, m.source, digest(m.source)})
	})
}

// Last returns the name of the model that was last remembered, or nothing.
func Last(stateDir string) string {
	name, _ := lastUsed(stateDir)
	return name
}

// lastUsed returns the name that Remember stored.
func lastUsed(stateDir string) (string, error) {
	if stateDir == "" {
		return "", os.ErrNotExist
	}
	path := filepath.Join(stateDir, lastModelFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var last lastModel
	if json.Unmarshal(data, &last) != nil || last.Version != lastModelVersion || last.Checksum != digest(last.Model) {
		return "", fmt.Errorf("%s: it is damaged, or from another version", path)
	}
	return last.Model, nil
}
