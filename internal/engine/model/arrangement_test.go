package model

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// rewrite is a fixture that is being turned into another writer's arrangement of the same model.
type rewrite struct {
	*gguftest.Model
	prefix string
}

func load(t *testing.T, path string) rewrite {
	t.Helper()
	m := gguftest.Load(t, path)
	modeltest.Decode(m)
	architecture, _ := m.Meta.String("general.architecture")
	return rewrite{m, architecture + "."}
}

func (r rewrite) set(key string, value any) { r.Meta[r.prefix+key] = value }

func (r rewrite) drop(keys ...string) {
	for _, key := range keys {
		delete(r.Meta, r.prefix+key)
	}
}

func (r rewrite) get(key string) int {
	n, _ := r.Meta.Int(r.prefix + key)
	return n
}

func (r rewrite) layers() int { return r.get("block_count") - r.get("nextn_predict_layers") }

func (r rewrite) named(suffix string) []*gguftest.Tensor {
	return slices.DeleteFunc(slices.Clone(r.Tensors), func(t *gguftest.Tensor) bool {
		return !strings.HasSuffix(t.Name, suffix)
	})
}

func (r rewrite) has(name string) bool {
	return slices.ContainsFunc(r.Tensors, func(t *gguftest.Tensor) bool { return t.Name == name })
}

func (r rewrite) add(name string, values ...float32) {
	data := must(binary.Append(nil, binary.LittleEndian, values))
	r.Tensors = append(r.Tensors, &gguftest.Tensor{Name: name, Shape: []int{len(values)}, Data: data})
}

func floatsOf(t *gguftest.Tensor) []float32 {
	values := make([]float32, len(t.Data)/4)
	quant.F32.Decode(values, t.Data)
	return values
}

// perLayer has a value for each attention layer, and another for each DeltaNet layer.
func (r rewrite) perLayer(layers, attention, deltaNet int) (values []uint32) {
	for i := range layers {
		if r.has(fmt.Sprintf("blk.%d.ssm_a", i)) {
			values = append(values, uint32(deltaNet))
		} else {
			values = append(values, uint32(attention))
		}
	}
	return values
}

// pieces cuts data into n equal parts.
func pieces(data []byte, n int) [][]byte { return slices.Collect(slices.Chunk(data, len(data)/n)) }

func arraysForEachLayer(r rewrite) {
	for _, key := range []string{
		"feed_forward_length", "attention.head_count", "attention.head_count_kv", "expert_used_count",
		"expert_feed_forward_length",
	} {
		if n := r.get(key); n > 0 {
			r.set(key, r.perLayer(r.get("block_count"), n, n))
		}
	}
	if len(r.named("ssm_a")) > 0 {
		r.set("attention.recurrent_layers", r.perLayer(r.get("block_count"), 0, 1))
		r.drop("full_attention_interval")
	}
}

// layersThatDiffer gives each query head of the first attention layer its own copy of its key head.
func layersThatDiffer(r rewrite) {
	heads := r.get("attention.head_count_kv")
	layer := slices.Index(r.perLayer(r.layers(), 1, 0), 1)
	times := r.get("attention.head_count") / heads
	for _, name := range []string{"attn_k", "attn_v"} {
		t := r.Tensor(fmt.Sprintf("blk.%d.%s.weight", layer, name))
		var data []byte
		for _, head := range pieces(t.Data, heads) {
			data = append(data, slices.Repeat(head, times)...)
		}
		t.Data = data
		t.Shape[1] *= times
	}
	counts := r.perLayer(r.get("block_count"), heads, heads)
	counts[layer] *= uint32(times)
	r.set("attention.head_count_kv", counts)
}

func unsetKeys(r rewrite) {
	r.drop("expert_feed_forward_length", "expert_shared_feed_forward_length", "attention.value_length")
	r.set("feed_forward_length", uint32(0))
	r.set("rope.scaling.type", "mrope")
	r.set("rope.scaling.factor", float32(0))
}

func neutralKeys(r rewrite) {
	r.set("attention.causal", true)
	r.set("attention.scale", float32(1/math.Sqrt(float64(r.get("attention.key_length")))))
	r.set("attention.sliding_window", uint32(r.get("context_length")))
	r.set("expert_weights_scale", float32(1))
	r.set("norm_top_k_prob", r.get("expert_count") > 0)
}

func fusedAttention(r rewrite) {
	merge(r.Model, "attn_q", "attn_k", "attn_qk")
	merge(r.Model, "attn_qk", "attn_v", "attn_qkv")
	merge(r.Model, "ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps")
}

func otherShapes(r rewrite) {
	for _, t := range r.named("conv1d.weight") {
		t.Shape = []int{t.Shape[0], 1, t.Shape[1]}
	}
	width := r.get("embedding_length")
	for _, t := range r.Tensors {
		if strings.Contains(t.Name, "norm") && t.Shape[0]%width == 0 {
			t.Shape = []int{width, t.Shape[0] / width}
		}
	}
}

func sideTensors(r rewrite) {
	for _, name := range []string{"v.blk.0.attn_q.weight", "mm.0.bias", "mtp.fc.weight", "cls.output.weight"} {
		r.add(name, 1, 2, 3)
	}
}

// groupedValueHeads restores the checkpoint's order of the value heads.
func groupedValueHeads(r rewrite) {
	keyHeads, valueHeads := r.get("ssm.group_count"), r.get("ssm.time_step_rank")
	regroup := func(data []byte) {
		tiled, ratio := pieces(slices.Clone(data), valueHeads), valueHeads/keyHeads
		for i, head := range pieces(data, valueHeads) {
			copy(head, tiled[i%ratio*keyHeads+i/ratio])
		}
	}
	for _, t := range r.Tensors {
		switch strings.TrimSuffix(strings.TrimLeft(t.Name, "blk.0123456789"), ".weight") {
		case "attn_qkv", "ssm_conv1d":
			regroup(t.Data[len(t.Data)/(2*keyHeads+valueHeads)*2*keyHeads:])
		case "attn_gate", "ssm_beta", "ssm_alpha", "ssm_a", "ssm_dt.bias":
			regroup(t.Data)
		case "ssm_out":
			for _, row := range pieces(t.Data, t.Shape[1]) {
				regroup(row)
			}
		}
	}
	r.set("ssm.v_head_reordered", false)
}

// interleavedRatesAndDecays is how ollama converts a checkpoint with in_proj_ba.
func interleavedRatesAndDecays(r rewrite) {
	groupedValueHeads(r)
	r.drop("ssm.v_head_reordered")
	keyHeads := r.get("ssm.group_count")
	for _, t := range r.named("ssm_beta.weight") {
		rates := pieces(t.Data, keyHeads)
		decays := pieces(r.Remove(strings.Replace(t.Name, "beta", "alpha", 1)).Data, keyHeads)
		t.Name = strings.Replace(t.Name, "beta", "ba", 1)
		t.Shape[1] *= 2
		t.Data = nil
		for i := range keyHeads {
			t.Data = slices.Concat(t.Data, rates[i], decays[i])
		}
	}
}

// asOllamaPublishes follows ollama's converter for Qwen3.5 and 3.6, before it took up llama.cpp's names.
func asOllamaPublishes(r rewrite) {
	layers := r.layers()
	r.set("attention.head_count_kv", r.perLayer(layers, r.get("attention.head_count_kv"), 0))
	r.set("block_count", uint32(layers))
	r.set("ssm.v_head_reordered", true)
	r.set("rope.dimension_sections", []int32{11, 11, 10})
	r.set("vision.block_count", uint32(1))
	r.drop("nextn_predict_layers", "attention.recurrent_layers", "full_attention_interval")
	names := strings.NewReplacer("nextn.eh_proj", "fc", "nextn.enorm", "pre_fc_norm_embedding",
		"nextn.hnorm", "pre_fc_norm_hidden", "nextn.shared_head_norm", "norm")
	for _, t := range slices.Clone(r.Tensors) {
		t.Name = strings.Replace(t.Name, "ssm_dt.bias", "ssm_dt", 1)
		rest, inDraft := strings.CutPrefix(t.Name, fmt.Sprintf("blk.%d.", layers))
		switch {
		case !inDraft:
		case !strings.HasPrefix(rest, "nextn."):
			t.Name = "mtp.layers.0." + rest
		case strings.HasSuffix(rest, "norm.weight"):
			values := floatsOf(r.Remove(t.Name))
			for i := range values {
				values[i]--
			}
			r.add("mtp."+names.Replace(rest), values...)
		default:
			t.Name = "mtp." + names.Replace(rest)
		}
	}
	r.add("v.patch_embed.weight", 1, 2, 3)
}

func aTensorForEachDraftExpert(r rewrite) {
	asOllamaPublishes(r)
	for _, matrix := range []string{"gate", "up", "down"} {
		t := r.Remove("mtp.layers.0.ffn_" + matrix + "_exps.weight")
		for i, data := range slices.Backward(pieces(t.Data, t.Shape[2])) {
			name := fmt.Sprintf("mtp.layers.0.mlp.experts.%d.%s_proj.weight", i, matrix)
			r.Tensors = append(r.Tensors, &gguftest.Tensor{Name: name, Shape: t.Shape[:2], Data: data})
		}
	}
}

// longRope puts Llama 3's divisors in one of LongRoPE's tensors, and others in the one that must not be used.
func longRope(used, unused string, extension int) func(rewrite) {
	return func(r rewrite) {
		divisors := floatsOf(r.Remove("rope_freqs.weight"))
		r.add("rope_factors_"+used+".weight", divisors...)
		r.add("rope_factors_"+unused+".weight", slices.Repeat([]float32{7}, len(divisors))...)
		r.set("rope.scaling.type", "longrope")
		r.set("rope.scaling.original_context_length", uint32(r.get("context_length")/extension))
	}
}

func untiedHead(r rewrite) {
	head := *r.Tensor("token_embd.weight")
	head.Name = "output.weight"
	r.Tensors = append(r.Tensors, &head)
}

func oneBlockSize(r rewrite) {
	sizes, _ := r.Meta.Ints(r.prefix + "attention.compress_ratios")
	r.set("attention.compress_ratios", uint32(slices.Max(sizes)))
	offsets, _ := r.Meta.Uint64s(r.prefix + "ple.head_offsets")
	r.set("ple.head_offsets", append(offsets, 0))
}

var exact = setup{usual.variant, 1, quant.F32}

func TestEveryArrangementMatchesTransformers(t *testing.T) {
	all, qwen35 := modeltest.Architectures, []string{"qwen35", "qwen35moe"}
	hybrids := append([]string{"qwen4exp"}, qwen35...)
	for name, c := range map[string]struct {
		architectures []string
		change        func(rewrite)
	}{
		"arrays":              {all, arraysForEachLayer},
		"layers that differ":  {all, layersThatDiffer},
		"unset keys":          {all, unsetKeys},
		"neutral keys":        {all, neutralKeys},
		"fused":               {all, fusedAttention},
		"other shapes":        {hybrids, otherShapes},
		"side tensors":        {all, sideTensors},
		"grouped value heads": {hybrids, groupedValueHeads},
		"ssm_ba":              {qwen35, interleavedRatesAndDecays},
		"ollama":              {qwen35, asOllamaPublishes},
		"ollama's experts":    {[]string{"qwen35moe"}, aTensorForEachDraftExpert},
		"long factors":        {[]string{"llama"}, longRope("long", "short", 2)},
		"short factors":       {[]string{"llama"}, longRope("short", "long", 1)},
		"untied head":         {[]string{"qwen3"}, untiedHead},
		"one block size":      {[]string{"qwen4exp"}, oneBlockSize},
	} {
		for _, architecture := range c.architectures {
			t.Run(name+"/"+architecture, func(t *testing.T) {
				f := modeltest.Load(t, architecture)
				r := load(t, f.Path)
				c.change(r)
				paths := []string{r.Write()}
				if slices.Contains(qwen35, architecture) {
					paths = append(paths, paths[0])
				}
				runner, want := exact.start(t, paths[0], paths[1:]...), f.Cases["short"]
				wantNear(t, allLogits(t, runner, want.Tokens, 100), f.Values(want.Logits))
				if runner.model.CanDraft() {
					want = f.MTP.Whole["short"]
					wantNear(t, logitsOfDraftCase(t, runner, want), f.Values(want.Logits))
				}
			})
		}
	}
}

func wantNear(t *testing.T, got, want []float32) {
	t.Helper()
	if difference := largestDifference(got, want); !(difference <= modeltest.ToleranceF32) {
		t.Errorf("logits are off by %g", difference)
	}
}

func TestADraftFileMayLeaveItsKeysToTheModel(t *testing.T) {
	const key = "attention.compress_ratios"
	f := modeltest.Load(t, "qwen4exp")
	c := f.MTP.Whole["long"]
	want := logitsOfDraftCase(t, exact.start(t, f.Path, f.DraftPath), c)
	for name, change := range map[string]func(r rewrite, sizes []int32){
		"main layers only": func(r rewrite, sizes []int32) { r.set(key, sizes[:r.layers()]) },
		"zeros":            func(r rewrite, sizes []int32) { r.set(key, make([]int32, len(sizes))) },
		"no key":           func(r rewrite, _ []int32) { r.drop(key, "expert_used_count") },
	} {
		r := load(t, f.DraftPath)
		change(r, r.Meta[r.prefix+key].([]int32))
		if got := logitsOfDraftCase(t, exact.start(t, f.Path, r.Write()), c); !slices.Equal(got, want) {
			t.Errorf("%s: the draft logits are off by %g", name, largestDifference(got, want))
		}
	}
}

func TestADraftLayerWithoutAHeadNormUsesTheModels(t *testing.T) {
	f := modeltest.Load(t, "qwen35")
	r, c := load(t, f.Path), f.MTP.Whole["short"]
	norm := r.named("shared_head_norm.weight")[0]
	norm.Data = r.Tensor("output_norm.weight").Data
	want := logitsOfDraftCase(t, exact.start(t, f.Path, r.Write()), c)
	r.Remove(norm.Name)
	if got := logitsOfDraftCase(t, exact.start(t, f.Path, r.Write()), c); !slices.Equal(got, want) {
		t.Errorf("the draft logits are off by %g", largestDifference(got, want))
	}
}

func TestOllamasDraftLayerIsUsedIfItIsWhole(t *testing.T) {
	r := load(t, modeltest.Load(t, "qwen35").Path)
	asOllamaPublishes(r)
	for _, whole := range []bool{true, false} {
		if !whole {
			r.Remove("mtp.layers.0.attn_k.weight")
		}
		m := must(Open(storage.FS{}, contract.Settings{Model: r.Write()}))
		m.Close()
		if m.CanDraft() != whole {
			t.Errorf("whole: %v, used: %v", whole, m.CanDraft())
		}
	}
}

func TestWhatWouldChangeTheResultIsRefusedByName(t *testing.T) {
	path := modeltest.Load(t, "qwen35moe").Path
	wantRefused := func(r rewrite, name string) {
		if _, err := New(gguftest.Open(t, r.Write()), Options{}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want a refusal of %s", err, name)
		}
	}
	r := load(t, path)
	plain := r.Meta
	for key, value := range (gguf.Metadata{
		"prism.hadamard.version":               uint32(1),
		"qwen35moe.attention.causal":           false,
		"qwen35moe.attention.scale":            float32(0.5),
		"qwen35moe.attention.sliding_window":   uint32(16),
		"qwen35moe.expert_gating_func":         uint32(2),
		"qwen35moe.expert_weights_scale":       float32(2.5),
		"qwen35moe.final_logit_softcapping":    float32(30),
		"qwen35moe.norm_top_k_prob":            false,
		"qwen35moe.rope.scaling.yarn_truncate": false,
	}) {
		r.Meta = maps.Clone(plain)
		r.Meta[key] = value
		wantRefused(r, key)
	}
	for _, name := range []string{"blk.0.ssm_out.scale", "blk.0.ssm_dt", "output.bias", "rope_factors_long.weight"} {
		r := load(t, path)
		r.add(name, slices.Repeat([]float32{2}, r.get("ssm.time_step_rank"))...)
		wantRefused(r, name)
	}
}
