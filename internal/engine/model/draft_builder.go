package model

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// draftNames are the names of a draft layer's tensors, without ".weight".
type draftNames struct {
	// layer begins the names of what any layer has.
	layer                               string
	projection                          string
	embeddingNorm, hiddenNorm, headNorm string
	embedding, output                   string // optional
	// zeroCentred is set if those three norms are stored as in the checkpoint, less one.
	zeroCentred bool
}

// nextnNames are llama.cpp's, which counts the draft layer among the model's.
func nextnNames(index int) draftNames {
	layer := fmt.Sprintf("blk.%d.", index)
	return draftNames{
		layer:         layer,
		projection:    layer + "nextn.eh_proj",
		embeddingNorm: layer + "nextn.enorm",
		hiddenNorm:    layer + "nextn.hnorm",
		headNorm:      layer + "nextn.shared_head_norm",
		embedding:     layer + "nextn.embed_tokens",
		output:        layer + "nextn.shared_head_head",
	}
}

// ollamaNames are what ollama's converter leaves of the checkpoint's. It adds one to a norm only if the name ends in
// "_norm", as those within the layer do.
var ollamaNames = draftNames{
	layer:         "mtp.layers.0.",
	projection:    "mtp.fc",
	embeddingNorm: "mtp.pre_fc_norm_embedding",
	hiddenNorm:    "mtp.pre_fc_norm_hidden",
	headNorm:      "mtp.norm",
	embedding:     "mtp.embed_tokens",
	output:        "mtp.shared_head.head",
	zeroCentred:   true,
}

// findDraftLayer returns the names of the draft layer in files, and the number of layers that it follows.
func findDraftLayer(files *gguf.Files) (names draftNames, layers int, found bool) {
	architecture, _ := files.Meta.String("general.architecture")
	blocks, _ := files.Meta.Int(architecture + ".block_count")
	drafts, _ := files.Meta.Int(architecture + ".nextn_predict_layers")
	layers = blocks - drafts
	for _, names := range []draftNames{nextnNames(layers), ollamaNames} {
		if files.Tensor(names.projection+".weight") != nil {
			return names, layers, true
		}
	}
	return draftNames{}, layers, false
}

// HasDraftLayer reports whether files hold a draft layer.
func HasDraftLayer(files *gguf.Files) bool {
	_, _, found := findDraftLayer(files)
	return found
}

func hasOllamaDraft(files *gguf.Files) bool {
	names, _, _ := findDraftLayer(files)
	return names == ollamaNames
}

// addDraftLayer uses the model's embedding and head, of which a draft file's are copies, and any key that it lacks.
func (b *builder) addDraftLayer(architecture string) {
	b.files = b.options.Draft
	b.meta = maps.Clone(b.meta)
	maps.Copy(b.meta, b.files.Meta)
	b.layer = len(b.layers)
	b.drafting = true

	name, _ := b.files.Meta.String("general.architecture")
	names, layers, found := findDraftLayer(b.files)
	b.check(b.describeDraft != nil, "the architecture %s has no draft layer", architecture)
	b.check(name == architecture, "this is for the architecture %.40q, and the model is %s", name, architecture)
	b.check(found, "there is no draft layer in this file")
	b.check(layers == b.layer, "this draft layer is not for a model of %d layers", b.layer)
	if b.err != nil {
		return
	}
	wide := b.Streams * b.Width
	d := &draftLayer{
		embedding:     b.embedding,
		embeddingNorm: b.draftNorm(names, names.embeddingNorm, b.Width),
		// One norm over all streams, as in vLLM and SGLang. llama.cpp norms each stream.
		hiddenNorm: b.draftNorm(names, names.hiddenNorm, wide),
		projection: b.matrix(names.projection, 2*b.Width, b.Width),
		delay:      device.Delay{Width: wide},
		output:     b.output,
	}
	d.delay.StateOffset = reserve(&b.StateBytes, d.delay.StateBytes())
	if b.stores(names.embedding) {
		d.embedding = b.vocabulary(names.embedding)
	}
	if b.stores(names.output) {
		d.output = []*device.Weight{b.vocabulary(names.output)}
	}
	b.describeDraft(d, names)
	d.layer.state = stateRange{d.delay.StateOffset, b.StateBytes}
	b.draft = d
	b.Draft = true
}

// draftNorm is one of the three norms in names.
func (b *builder) draftNorm(names draftNames, name string, width int) device.Norm {
	norm := b.norm(name, width, 1)
	if !names.zeroCentred {
		return norm
	}
	var stored []byte
	for _, x := range b.numbers(name+".weight", width) {
		stored = binary.LittleEndian.AppendUint32(stored, math.Float32bits(x+1))
	}
	norm.Weight.Type = quant.F32
	norm.Weight.Source = bytes.NewReader(stored)
	return norm
}
