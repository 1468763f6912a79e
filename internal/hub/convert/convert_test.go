package convert

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

var architectures = []string{"llama", "qwen3", "qwen35", "qwen35moe"}

// reference returns what llama.cpp's converter made of a tiny model.
func reference(t *testing.T, arch string) *gguftest.Model {
	t.Helper()
	return gguftest.Load(t, fixture(arch, "model.gguf"))
}

func decode(kind quant.Type, data []byte) []float32 {
	values := make([]float32, len(data)/kind.BlockBytes()*kind.BlockValues())
	kind.Decode(values, data)
	return values
}

func checkTensors(t *testing.T, got, want *gguftest.Model) {
	t.Helper()
	if len(got.Tensors) != len(want.Tensors) {
		t.Errorf("got %d tensors, want %d", len(got.Tensors), len(want.Tensors))
	}
	for _, w := range want.Tensors {
		g := got.Tensor(w.Name)
		if g.Type != w.Type || !slices.Equal(g.Shape, w.Shape) {
			t.Fatalf("%s is %v %v, want %v %v", w.Name, g.Type, g.Shape, w.Type, w.Shape)
		}
		tolerance := 0.0
		if w.Name == "rope_freqs.weight" || strings.HasSuffix(w.Name, "ssm_a") {
			tolerance = 1e-6 // The reference computes these in float32.
		}
		near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance*math.Abs(float64(b)) }
		if !slices.EqualFunc(decode(g.Type, g.Data), decode(w.Type, w.Data), near) {
			t.Errorf("%s has other values than the reference", w.Name)
		}
	}
}

func TestImportMatchesLlamaCpp(t *testing.T) {
	for _, arch := range architectures {
		t.Run(arch, func(t *testing.T) {
			got, want := copyCheckpoint(t, arch).imported(Options{Name: arch + "-tiny"}), reference(t, arch)
			checkTensors(t, got, want)

			// We state what llama.cpp leaves to defaults, and keep generation_config.json's second ending.
			delete(want.Meta, "general.size_label")
			tokens, _ := want.Meta.Strings("tokenizer.ggml.tokens")
			for key, value := range map[string]any{
				arch + ".vocab_size":            uint32(len(tokens)),
				arch + ".rope.dimension_count":  want.Meta[arch+".attention.key_length"],
				"tokenizer.ggml.normalizer.nfc": false,
				"tokenizer.ggml.eot_token_id":   uint32(slices.Index(tokens, "<|endoftext|>")),
			} {
				if want.Meta[key] == nil {
					want.Meta[key] = value
				}
			}
			checkKeys(t, got.Meta, want.Meta)
			for key := range got.Meta {
				if want.Meta[key] == nil {
					t.Errorf("unexpected key %s", key)
				}
			}
		})
	}
}

// checkKeys compares the keys that want has. A nil value demands that the key be absent.
func checkKeys(t *testing.T, got, want map[string]any) {
	t.Helper()
	for key, value := range want {
		if !reflect.DeepEqual(got[key], value) {
			t.Errorf("%s is %T %.200[2]v, want %T %.200[3]v", key, got[key], value)
		}
	}
}

func TestQ8_0MatchesLlamaCpp(t *testing.T) {
	for _, arch := range architectures {
		t.Run(arch, func(t *testing.T) {
			var expected struct {
				Digests map[string]any `json:"q8_0"`
			}
			if err := json.Unmarshal(must(os.ReadFile(fixture(arch, "expected.json"))), &expected); err != nil {
				t.Fatal(err)
			}
			got := copyCheckpoint(t, arch).imported(Options{Q8_0: true})
			digests := map[string]any{}
			for _, tensor := range got.Tensors {
				if tensor.Type == quant.Q8_0 {
					digests[tensor.Name] = fmt.Sprintf("%.8x", sha256.Sum256(tensor.Data))
				}
			}
			checkKeys(t, digests, expected.Digests)
			checkKeys(t, expected.Digests, digests)
			checkKeys(t, got.Meta, map[string]any{"general.file_type": uint32(7)})
		})
	}
}

func TestQ8_0LeavesOddRowsAlone(t *testing.T) {
	c := copyCheckpoint(t, "llama")
	c.patch("config.json", `{"intermediate_size": 48}`)
	for name, w := range c.weights {
		if strings.Contains(name, ".mlp.") {
			w.shape[slices.Index(w.shape, 128)] = 48
			c.weights[name] = weight{w.dtype, w.shape, w.data[:2*48*96]}
		}
	}
	got := c.imported(Options{Q8_0: true})
	up, down := got.Tensor("blk.0.ffn_up.weight"), got.Tensor("blk.0.ffn_down.weight")
	original := c.weights["model.layers.0.mlp.down_proj.weight"].data
	if up.Type != quant.Q8_0 || down.Type != quant.BF16 || !bytes.Equal(down.Data, original) {
		t.Errorf("ffn_up is %v and ffn_down %v, want Q8_0 and the checkpoint's own BF16", up.Type, down.Type)
	}
}

func TestQ8_0Extremes(t *testing.T) {
	block := make([]float32, 32)
	for _, tiny := range []float32{0, 1e-40} {
		block[3] = tiny
		if got := must(appendQ8_0(nil, block)); !bytes.Equal(got, make([]byte, 34)) {
			t.Errorf("a block with %g became %x, want zeros", tiny, got)
		}
	}
	for _, bad := range []float64{math.NaN(), math.Inf(-1), 1e7} {
		block[3] = float32(bad)
		if _, err := appendQ8_0(nil, block); err == nil {
			t.Errorf("a block with %g was accepted", bad)
		}
	}
}

// splitExperts stores each expert's matrices by themselves.
func splitExperts(c *checkpoint) {
	for name, w := range c.weights {
		prefix, kind, _ := strings.Cut(name, ".experts.")
		parts := map[string][]string{"gate_up_proj": {"gate", "up"}, "down_proj": {"down"}}[kind]
		if parts == nil {
			continue
		}
		delete(c.weights, name)
		for i, data := range slices.Collect(slices.Chunk(w.data, len(w.data)/w.shape[0]/len(parts))) {
			name := fmt.Sprintf("%s.experts.%d.%s_proj.weight", prefix, i/len(parts), parts[i%len(parts)])
			c.weights[name] = weight{w.dtype, []int{w.shape[1] / len(parts), w.shape[2]}, data}
		}
	}
}

func TestEquivalentCheckpoints(t *testing.T) {
	for name, test := range map[string]struct {
		arch   string
		change func(*checkpoint)
	}{
		"a tensor for each expert": {"qwen35moe", splitExperts},
		"a tied head stored twice": {"qwen3", func(c *checkpoint) {
			c.weights["lm_head.weight"] = c.weights["model.embed_tokens.weight"]
		}},
		"a head of its own, though said to be tied": {"llama", func(c *checkpoint) {
			c.patch("config.json", `{"tie_word_embeddings": true}`)
		}},
		"stored frequencies": {"llama", func(c *checkpoint) {
			c.weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = weight{"F32", []int{1}, make([]byte, 4)}
		}},
		"Mistral without a window": {"llama", func(c *checkpoint) {
			c.patch("config.json",
				`{"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": null}`)
		}},
		"layer types by interval": {"qwen35", func(c *checkpoint) {
			c.patch("config.json", `{"text_config": {"layer_types": null}}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := copyCheckpoint(t, test.arch)
			test.change(c)
			checkTensors(t, c.imported(Options{}), reference(t, test.arch))
		})
	}
}

func TestFloatTypesAreKept(t *testing.T) {
	for _, kind := range []quant.Type{quant.F32, quant.F16} {
		recode := func(from quant.Type, data []byte, to quant.Type) (out []byte) {
			for _, x := range decode(from, data) {
				if to == quant.F16 {
					out = binary.LittleEndian.AppendUint16(out, quant.ToHalf(x))
				} else {
					out = binary.LittleEndian.AppendUint32(out, math.Float32bits(x))
				}
			}
			return out
		}
		c, want := copyCheckpoint(t, "qwen35"), reference(t, "qwen35")
		for name, w := range c.weights {
			if len(w.shape) == 2 {
				c.weights[name] = weight{kind.String(), w.shape, recode(quant.BF16, w.data, kind)}
			}
		}
		for _, tensor := range want.Tensors {
			if tensor.Type == quant.BF16 {
				tensor.Type, tensor.Data = kind, recode(quant.BF16, tensor.Data, kind)
			}
		}
		checkTensors(t, c.imported(Options{}), want)
	}
}

func TestLargeTensorsAreStreamed(t *testing.T) {
	const width, inner = 96, 1 << 16 // Each matrix has 12 MiB.
	c := copyCheckpoint(t, "llama")
	c.patch("config.json", fmt.Sprintf(`{"intermediate_size": %d}`, inner))
	data := make([]byte, 2*width*inner)
	for i := range data {
		data[i] = byte(i % 251)
	}
	for name, w := range c.weights {
		if strings.Contains(name, ".mlp.") {
			w.shape[slices.Index(w.shape, 128)] = inner
			c.weights[name] = weight{w.dtype, w.shape, data}
		}
	}
	if got := c.imported(Options{}); !bytes.Equal(got.Tensor("blk.1.ffn_up.weight").Data, data) {
		t.Error("a tensor of several chunks changed")
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if err := Import(t.Context(), c.dir, io.Discard, Options{}); err != nil {
		t.Fatal(err)
	}
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > uint64(len(data))/2 {
		t.Errorf("allocated %d bytes to import matrices of %d", used, len(data))
	}
}

func TestProgress(t *testing.T) {
	var size, last int64
	for _, tensor := range reference(t, "qwen35moe").Tensors {
		size += int64(len(tensor.Data))
	}
	err := Import(t.Context(), fixture("qwen35moe"), io.Discard, Options{Progress: func(done, total int64) {
		if done <= last || total != size {
			t.Errorf("reported %d of %d after %d of %d", done, total, last, size)
		}
		last = done
	}})
	if err != nil || last != size {
		t.Errorf("ended at %d of %d with error %v", last, size, err)
	}
}

func TestCancelStopsAtOnce(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reports := 0
	err := Import(ctx, fixture("llama"), io.Discard, Options{Progress: func(int64, int64) {
		reports++
		cancel()
	}})
	if !errors.Is(err, context.Canceled) || reports != 1 {
		t.Errorf("got error %v after %d reports, want cancellation after 1", err, reports)
	}
}

func checkRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line with %q", err, want)
	}
}

func TestBadCheckpointsAreRefusedBeforeWriting(t *testing.T) {
	const norm = "model.norm.weight"
	patch := func(file, patch string) func(*checkpoint) { return func(c *checkpoint) { c.patch(file, patch) } }
	tokenizer := func(change string) func(*checkpoint) { return patch("tokenizer.json", change) }
	for want, change := range map[string]func(*checkpoint){
		`"model.norm.weight" is missing`:   func(c *checkpoint) { delete(c.weights, norm) },
		`"lm_head.weight" is missing`:      func(c *checkpoint) { delete(c.weights, "lm_head.weight") },
		`"model.norm.bias" is not part of`: func(c *checkpoint) { c.weights["model.norm.bias"] = c.weights[norm] },
		"has shape [371 64], but config":   patch("config.json", `{"vocab_size": 16000000}`),
		"implies [16000000 64]":            patch("config.json", `{"num_experts": 16000000}`),
		`"model.norm.weight" has type I16`: func(c *checkpoint) {
			c.weights[norm] = weight{"I16", []int{64}, c.weights[norm].data}
		},
		`"model.layers.3.input_layernorm`: patch("config.json",
			`{"num_hidden_layers": 16000000, "layer_types": null}`),
		"config.json: attention_bias": patch("config.json", `{"attention_bias": true}`),

		"tokenizer.json: ": func(c *checkpoint) { c.remove("tokenizer.json") },
		"tokenizer.json: is a Git LFS pointer": func(c *checkpoint) {
			c.write("tokenizer.json", []byte("version https://git-lfs"))
		},
		"generation_config.json: unexpected":  func(c *checkpoint) { c.write("generation_config.json", []byte("{")) },
		`model "Unigram"`:                     tokenizer(`{"model": {"type": "Unigram", "vocab": [["a", 0]]}}`),
		"end_of_word_suffix":                  tokenizer(`{"model": {"end_of_word_suffix": "</w>"}}`),
		`"far" has id 371`:                    tokenizer(`{"model": {"vocab": {"far": 371}}}`),
		`"twin" both have id 0`:               tokenizer(`{"model": {"vocab": {"twin": 0}}}`),
		"qwen35 is not supported with ignore": tokenizer(`{"model": {"ignore_merges": true}}`),
		"for a SentencePiece vocabulary":      tokenizer(`{"model": {"byte_fallback": true}}`),
		`normalizer "NFKC"`:                   tokenizer(`{"normalizer": {"type": "NFKC"}}`),
		"pre-tokenizer `Whitespace`":          tokenizer(`{"pre_tokenizer": {"type": "Whitespace"}}`),
		`post-processor "BertProcessing"`:     tokenizer(`{"post_processor": {"type": "BertProcessing"}}`),

		"add_prefix_space": tokenizer(`{"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true}}`),
		`"<x>": lstrip`:    tokenizer(`{"added_tokens": [{"id": 370, "content": "<x>", "rstrip": true}]}`),
		`inserts "<think>"`: tokenizer(
			`{"post_processor": {"type": "TemplateProcessing", "single": [{}, {"SpecialToken": {"id": "<think>"}}]}}`,
		),
	} {
		t.Run(want, func(t *testing.T) {
			c := copyCheckpoint(t, "qwen35moe")
			change(c)
			written, err := c.convert(Options{})
			checkRefusal(t, err, want)
			if len(written) > 0 {
				t.Errorf("wrote %d bytes first", len(written))
			}
		})
	}
}

func TestADamagedDraftLayerIsLeftOut(t *testing.T) {
	for name, damage := range map[string]func(*checkpoint){
		"absent": func(c *checkpoint) {
			maps.DeleteFunc(c.weights, func(name string, _ weight) bool { return strings.HasPrefix(name, "mtp.") })
		},
		"incomplete": func(c *checkpoint) { delete(c.weights, "mtp.layers.0.mlp.up_proj.weight") },
		"unknown":    func(c *checkpoint) { c.weights["mtp.fc.bias"] = c.weights["mtp.norm.weight"] },
	} {
		t.Run(name, func(t *testing.T) {
			c, want := copyCheckpoint(t, "qwen35"), reference(t, "qwen35")
			damage(c)
			want.Tensors = slices.DeleteFunc(want.Tensors, func(w *gguftest.Tensor) bool {
				return strings.HasPrefix(w.Name, "blk.4.")
			})
			got := c.imported(Options{})
			checkTensors(t, got, want)
			checkKeys(t, got.Meta, map[string]any{"qwen35.block_count": uint32(4), "qwen35.nextn_predict_layers": nil})
		})
	}
}
