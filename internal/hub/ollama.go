package hub

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// ollama keeps each file of a model as blobs/sha256-<hash>, and lists them in manifests/<host>/<user>/<model>/<tag>.
const (
	ollamaManifestDepth = 3
	ollamaManifestBytes = 1 << 20
)

// ollamaProjector returns the tower that one of ollama's manifests lists with a model's blob, or nothing.
func ollamaProjector(modelPath string) string {
	path, err := filepath.EvalSymlinks(modelPath)
	if err != nil {
		return ""
	}
	hash, isBlob := strings.CutPrefix(filepath.Base(path), "sha256-")
	if !isBlob {
		return ""
	}
	blobs := filepath.Dir(path)
	manifests := filepath.Join(blobs, "..", "manifests")
	files, _ := listFolder(manifests, ollamaManifestDepth)
	for _, f := range files {
		if f.size > ollamaManifestBytes {
			continue
		}
		layers := ollamaLayers(filepath.Join(manifests, f.path))
		if layers["model"] == hash && isBlobID(layers["projector"]) {
			return filepath.Join(blobs, "sha256-"+layers["projector"])
		}
	}
	return ""
}

// ollamaLayers returns the hash of each kind of layer in a manifest, or none if it can't be read.
func ollamaLayers(path string) map[string]string {
	var manifest struct {
		Layers []struct{ MediaType, Digest string }
	}
	data, _ := os.ReadFile(path)
	_ = json.Unmarshal(data, &manifest)
	layers := map[string]string{}
	for _, layer := range manifest.Layers {
		kind := strings.TrimPrefix(layer.MediaType, "application/vnd.ollama.image.")
		layers[kind] = strings.TrimPrefix(layer.Digest, "sha256:")
	}
	return layers
}
