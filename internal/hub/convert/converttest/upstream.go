// Package converttest writes a draft layer as upstream Strata's setup does.
package converttest

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

// folder collects the files of mtp/rt.
type folder struct {
	layer                 *gguftest.Model
	prefix                string
	index, dense, experts []byte
}

// UpstreamDraft writes layer, a qwen4exp draft layer in F32, as an mtp/rt folder and returns its path.
// It changes layer's tensors to the rounded values that the folder holds.
func UpstreamDraft(tb testing.TB, layer *gguftest.Model) string {
	tb.Helper()
	blocks, _ := layer.Meta.Int("qwen4exp.block_count")
	f := &folder{layer: layer, prefix: fmt.Sprintf("blk.%d.", blocks-1)}
	f.addDense()
	f.addExperts()
	dir := filepath.Join(tb.TempDir(), "mtp", "rt")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		tb.Fatal(err)
	}
	for name, data := range map[string][]byte{"dense.txt": f.index, "dense.bin": f.dense, "experts.bin": f.experts} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func (f *folder) tensor(name string) *gguftest.Tensor {
	return f.layer.Tensor(f.prefix + name + ".weight")
}

func (f *folder) add(name string, kind quant.Type, cols int, data []byte) {
	f.dense = append(f.dense, make([]byte, -len(f.dense)&255)...)
	f.index = fmt.Appendf(f.index, "%s.weight %s %d %d %d %d\r\n",
		name, strings.ToLower(kind.String()), len(data)/kind.RowBytes(cols), cols, len(f.dense), len(data))
	f.dense = append(f.dense, data...)
}

// stack stores one tensor of the checkpoint, whose rows are those of the given GGUF tensors.
func (f *folder) stack(name string, kind quant.Type, parts ...string) {
	var data []byte
	for _, part := range parts {
		data = append(data, round(f.tensor(part), kind)...)
	}
	f.add(name, kind, f.tensor(parts[0]).Shape[0], data)
}

func (f *folder) addDense() {
	var halves [2][]byte
	joined := f.tensor("nextn.eh_proj")
	width := joined.Shape[1]
	for i, half := range slices.Collect(slices.Chunk(round(joined, quant.Q8_0), quant.Q8_0.RowBytes(width))) {
		halves[i%2] = append(halves[i%2], half...)
	}
	f.add("fc_embedding", quant.Q8_0, width, halves[0])
	f.add("fc_hidden", quant.Q8_0, width, halves[1])
	f.stack("pre_fc_norm_embedding", quant.F32, "nextn.enorm")
	f.stack("pre_fc_norm_hidden", quant.F32, "nextn.hnorm")
	for _, c := range [][2]string{
		{"hyper_connection_mixer", "nextn.hc_head"},
		{"attn_hyper_connection", "hc_attn"},
		{"mlp_hyper_connection", "hc_ffn"},
	} {
		f.stack(c[0]+".hc_norm", quant.F32, c[1]+"_norm")
		f.stack(c[0]+".input_mix_weight_down", quant.BF16, c[1]+"_down")
		f.stack(c[0]+".input_mix_weight_up", quant.BF16, c[1]+"_up")
		if c[0] != "hyper_connection_mixer" {
			f.stack(c[0]+".block_inject_weight", quant.BF16, c[1]+"_inject")
		}
	}
	for _, x := range []string{"q", "k"} {
		f.stack("self_attn."+x+"_proj", quant.Q8_0, "attn_"+x)
		f.stack("self_attn."+x+"_norm", quant.F32, "attn_"+x+"_norm")
		f.stack("self_attn.indexer."+x+"_layernorm", quant.F32, "indexer."+x+"_norm")
	}
	f.stack("self_attn.v_proj", quant.Q8_0, "attn_v")
	f.stack("self_attn.o_proj", quant.Q8_0, "attn_output")
	f.stack("self_attn.indexer.index_qk_proj", quant.Q8_0, "indexer.q_proj", "indexer.k_proj")
	f.stack("mlp.gate", quant.BF16, "ffn_gate_inp")
	f.stack("mlp.shared_expert_gate", quant.BF16, "ffn_gate_inp_shexp")
	for _, x := range []string{"gate", "up", "down"} {
		f.stack("mlp.shared_expert."+x+"_proj", quant.Q8_0, "ffn_"+x+"_shexp")
	}
}

func (f *folder) addExperts() {
	gate, up, down := f.tensor("ffn_gate_exps"), f.tensor("ffn_up_exps"), f.tensor("ffn_down_exps")
	width, inner, count := gate.Shape[0], gate.Shape[1], gate.Shape[2]
	for e := range count {
		var places [][]byte // the four bytes of each of the expert's values, in upstream's order
		for row := e * inner; row < (e+1)*inner; row++ {
			for _, t := range []*gguftest.Tensor{gate, up} {
				places = slices.AppendSeq(places, slices.Chunk(t.Data[4*row*width:][:4*width], 4))
			}
		}
		places = slices.AppendSeq(places, slices.Chunk(down.Data[4*e*inner*width:][:4*inner*width], 4))
		var scales []byte
		for block := range slices.Chunk(places, 64) {
			half := quant.ToHalf(largest(block) / 2)
			codes := make([]byte, 16)
			scale := quant.FromHalf(half)
			for j, place := range block {
				level := min(max(int(math.Round(float64(value(place)/scale))), -1), 2)
				codes[j/4] |= byte(level+1) << (j % 4 * 2)
				binary.LittleEndian.PutUint32(place, math.Float32bits(float32(level)*scale))
			}
			f.experts = append(f.experts, codes...)
			scales = binary.LittleEndian.AppendUint16(scales, half)
		}
		f.experts = append(f.experts, scales...)
	}
}

func value(b []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }

func largest(values [][]byte) (size float32) {
	for _, b := range values {
		size = max(size, value(b), -value(b))
	}
	return size
}

// round changes an F32 tensor to another type, and returns its new bytes.
func round(t *gguftest.Tensor, kind quant.Type) []byte {
	var data []byte
	for block := range slices.Chunk(slices.Collect(slices.Chunk(t.Data, 4)), kind.BlockValues()) {
		if kind.IsFloat() {
			data = append(data, block[0][4-kind.BlockBytes():]...)
			continue
		}
		scale := largest(block) / 127
		data = binary.LittleEndian.AppendUint16(data, quant.ToHalf(scale))
		for _, b := range block {
			data = append(data, byte(int8(math.Round(float64(value(b)/scale)))))
		}
	}
	t.Type, t.Data = kind, data
	return data
}
