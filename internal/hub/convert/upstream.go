package convert

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/safetensors"
	"strata/internal/files/storage"
)

// The files of upstream Strata's mtp/rt folder.
const (
	denseIndex  = "dense.txt"
	denseData   = "dense.bin"
	expertsData = "experts.bin"
)

// UpstreamDraftFiles are the files that ImportUpstreamDraft reads.
var UpstreamDraftFiles = []string{denseIndex, denseData, expertsData}

const upstreamArch = "qwen4exp"

var denseKinds = map[string]quant.Type{"f32": quant.F32, "bf16": quant.BF16, "q8_0": quant.Q8_0}

// renamed lists the tensors that only change their names, without ".weight". The norms already include their +1.
var renamed = map[string]string{
	"pre_fc_norm_embedding": "nextn.enorm",
	"pre_fc_norm_hidden":    "nextn.hnorm",

	"hyper_connection_mixer.hc_norm":               "nextn.hc_head_norm",
	"hyper_connection_mixer.input_mix_weight_down": "nextn.hc_head_down",
	"hyper_connection_mixer.input_mix_weight_up":   "nextn.hc_head_up",
	"attn_hyper_connection.hc_norm":                "hc_attn_norm",
	"attn_hyper_connection.input_mix_weight_down":  "hc_attn_down",
	"attn_hyper_connection.input_mix_weight_up":    "hc_attn_up",
	"attn_hyper_connection.block_inject_weight":    "hc_attn_inject",
	"mlp_hyper_connection.hc_norm":                 "hc_ffn_norm",
	"mlp_hyper_connection.input_mix_weight_down":   "hc_ffn_down",
	"mlp_hyper_connection.input_mix_weight_up":     "hc_ffn_up",
	"mlp_hyper_connection.block_inject_weight":     "hc_ffn_inject",

	"self_attn.q_proj":              "attn_q",
	"self_attn.k_proj":              "attn_k",
	"self_attn.v_proj":              "attn_v",
	"self_attn.o_proj":              "attn_output",
	"self_attn.q_norm":              "attn_q_norm",
	"self_attn.k_norm":              "attn_k_norm",
	"self_attn.indexer.q_layernorm": "indexer.q_norm",
	"self_attn.indexer.k_layernorm": "indexer.k_norm",

	"mlp.gate":                    "ffn_gate_inp",
	"mlp.shared_expert_gate":      "ffn_gate_inp_shexp",
	"mlp.shared_expert.gate_proj": "ffn_gate_shexp",
	"mlp.shared_expert.up_proj":   "ffn_up_shexp",
	"mlp.shared_expert.down_proj": "ffn_down_shexp",
}

// ImportUpstreamDraft writes the draft layer in dir, upstream Strata's mtp/rt folder, as a GGUF file for the model
// that has the given keys. No weight changes its value. progress, if not nil, gets the bytes written and their total.
func ImportUpstreamDraft(
	ctx context.Context, fsys storage.FS, dir string, model gguf.Metadata, out io.Writer,
	progress func(done, total int64),
) error {
	if arch, _ := model.String("general.architecture"); arch != upstreamArch {
		return fmt.Errorf("%s: this is a draft layer for the architecture %s, and the model is %.40q",
			dir, upstreamArch, arch)
	}
	dense, err := readDense(fsys, dir)
	if err != nil {
		return err
	}
	key := func(name string) int {
		n, _ := model.Int(upstreamArch + "." + name)
		return n
	}
	layer := key("block_count") - key("nextn_predict_layers")
	router := dense.matrices["mlp.gate"]
	tensors := dense.tensors(key("attention.indexer.key_length"))
	if dense.err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(dir, denseIndex), dense.err)
	}

	file, err := os.Open(filepath.Join(dir, expertsData))
	if err != nil {
		return err
	}
	defer file.Close()
	// The router gives the count: a model that was pruned to fewer experts keeps the whole draft layer.
	experts := packedExperts{file, router.rows, router.cols, key("expert_feed_forward_length")}
	if err := experts.check(); err != nil {
		return err
	}
	tensors = append(tensors, experts.tensors()...)

	counted := &countingWriter{ctx: ctx, w: out, progress: progress}
	for i, t := range tensors {
		tensors[i].Name = fmt.Sprintf("blk.%d.%s.weight", layer, t.Name)
		counted.total += (&gguf.Tensor{Type: t.Type, Shape: t.Shape}).Size()
	}
	return gguf.Write(counted, draftMetadata(model, layer, experts.count), tensors)
}

func draftMetadata(model gguf.Metadata, layer, experts int) gguf.Metadata {
	const prefix = upstreamArch + "."
	meta := maps.Clone(model)
	maps.DeleteFunc(meta, func(key string, _ any) bool {
		return !strings.HasPrefix(key, prefix) || strings.HasPrefix(key, prefix+"ple.")
	})
	meta["general.architecture"] = upstreamArch
	meta[prefix+"block_count"] = uint32(layer + 1)
	meta[prefix+"nextn_predict_layers"] = uint32(1)
	meta[prefix+"expert_count"] = uint32(experts)
	meta[prefix+"nextn_shared_target_tensors"] = true
	if old, _ := model.Ints(prefix + "attention.compress_ratios"); layer > 0 && len(old) >= layer {
		var ratios []int32
		for _, n := range old[:layer] {
			ratios = append(ratios, int32(n))
		}
		meta[prefix+"attention.compress_ratios"] = append(ratios, slices.Max(ratios))
	}
	return meta
}

// matrix is stored rows that are in memory.
type matrix struct {
	kind       quant.Type
	rows, cols int
	data       []byte
}

func (m matrix) part(first, rows int) matrix {
	size := m.kind.RowBytes(m.cols)
	return matrix{m.kind, rows, m.cols, m.data[first*size:][:rows*size]}
}

func (m matrix) source(name string) gguf.Source {
	shape := []int{m.cols, m.rows}
	if m.rows == 1 {
		shape = shape[:1]
	}
	return gguf.Source{Name: name, Type: m.kind, Shape: shape, Write: func(w io.Writer) error {
		_, err := w.Write(m.data)
		return err
	}}
}

// denseTensors is everything but the routed experts, about 100 MB. It keeps its first error.
type denseTensors struct {
	matrices map[string]matrix
	err      error
}

func readDense(fsys storage.FS, dir string) (*denseTensors, error) {
	indexPath, dataPath := filepath.Join(dir, denseIndex), filepath.Join(dir, denseData)
	index, err := safetensors.ReadFile(fsys, indexPath)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(dataPath)
	if err != nil {
		return nil, err
	}
	d := &denseTensors{matrices: map[string]matrix{}}
	for i, line := range bytes.Split(index, []byte("\n")) {
		line = bytes.TrimSpace(line)
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		var name, kind string
		var rows, cols, offset, size int
		if _, err := fmt.Sscan(string(line), &name, &kind, &rows, &cols, &offset, &size); err != nil {
			return nil, fmt.Errorf("%s: line %d is not \"name kind rows cols offset bytes\"", indexPath, i+1)
		}
		t, known := denseKinds[kind]
		switch {
		case !known:
			return nil, fmt.Errorf("%s: line %d has the kind %.20q; only f32, bf16 and q8_0 can be read",
				indexPath, i+1, kind)
		case min(rows, cols) < 1 || max(rows, cols) > maxDimension || cols%t.BlockValues() != 0 ||
			size != rows*t.RowBytes(cols):
			return nil, fmt.Errorf("%s: line %d gives %d bytes for %d rows of %d %s values",
				indexPath, i+1, size, rows, cols, kind)
		case offset < 0 || offset > len(data)-size:
			return nil, fmt.Errorf("%s: the file is cut short: its %d bytes don't hold %.80q",
				dataPath, len(data), name)
		}
		d.matrices[strings.TrimSuffix(name, ".weight")] = matrix{t, rows, cols, data[offset:][:size]}
	}
	return d, nil
}

func (d *denseTensors) take(name string) matrix {
	m, ok := d.matrices[name]
	if !ok && d.err == nil {
		d.err = fmt.Errorf("the tensor %s.weight is missing", name)
	}
	delete(d.matrices, name)
	return m
}

// tensors returns the GGUF tensors, whose shapes the model checks when it loads them.
func (d *denseTensors) tensors(indexerKeyRows int) (all []gguf.Source) {
	for _, name := range slices.Sorted(maps.Keys(renamed)) {
		all = append(all, d.take(name).source(renamed[name]))
	}
	indexer := d.take("self_attn.indexer.index_qk_proj")
	embedding := d.take("fc_embedding")
	hidden := d.take("fc_hidden")
	queryRows := indexer.rows - indexerKeyRows
	switch {
	case d.err != nil:
	case len(d.matrices) > 0:
		d.err = fmt.Errorf("the tensor %.80q is not part of the draft layer as strata knows it",
			slices.Min(slices.Collect(maps.Keys(d.matrices))))
	case queryRows < 1 || indexerKeyRows < 1:
		d.err = fmt.Errorf("the indexer has %d rows, which can't include the model's %d for keys",
			indexer.rows, indexerKeyRows)
	case embedding.kind != hidden.kind || embedding.rows != hidden.rows || embedding.cols != hidden.cols:
		d.err = errors.New("fc_embedding and fc_hidden differ in kind or shape")
	}
	if d.err != nil {
		return nil
	}
	joined := matrix{kind: hidden.kind, rows: hidden.rows, cols: 2 * hidden.cols}
	for row := range joined.rows {
		joined.data = append(joined.data, embedding.part(row, 1).data...)
		joined.data = append(joined.data, hidden.part(row, 1).data...)
	}
	return append(all,
		indexer.part(0, queryRows).source("indexer.q_proj"),
		indexer.part(queryRows, indexerKeyRows).source("indexer.k_proj"),
		joined.source("nextn.eh_proj"))
}

// countingWriter reports progress, and fails once ctx has ended.
type countingWriter struct {
	ctx         context.Context
	w           io.Writer
	progress    func(done, total int64)
	done, total int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := c.w.Write(p)
	c.done += int64(n)
	if c.progress != nil {
		c.progress(min(c.done, c.total), c.total)
	}
	return n, err
}
