package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"strata/internal/engine/ple"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

// slowRate is the reads a second of the drive in the report that the product was made for.
const slowRate = 430

// slowMount is a real mount whose reads are slow, counted, and can hang.
type slowMount struct {
	dir     string
	mutex   sync.Mutex
	input   io.Writer
	replies *bufio.Reader
}

type driveCounts struct{ reads, bytes, inFlight, peak int }

var buildSlowfs = sync.OnceValues(func() ([]byte, error) {
	program := filepath.Join(workDir, "slowfs")
	return exec.CommandContext(context.Background(), "go", "build", "-o", program, "./slowfs").CombinedOutput()
})

// mountSlow mirrors a folder, and slows the files whose names contain match.
func mountSlow(t *testing.T, source, match string) *slowMount {
	t.Helper()
	if out, err := buildSlowfs(); err != nil {
		t.Fatalf("building slowfs: %v\n%s", err, out)
	}
	m := &slowMount{dir: t.TempDir()}
	// It ends with its input, and so unmounts even if this process is killed.
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), filepath.Join(workDir, "slowfs"),
		"-src", source, "-mnt", m.dir, "-match", match, "-iops", fmt.Sprint(slowRate), "-mbps", "200")
	var complaints output
	input := must(cmd.StdinPipe())
	m.input = input
	m.replies = bufio.NewReader(must(cmd.StdoutPipe()))
	cmd.Stderr = &complaints
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if line, _ := m.replies.ReadString('\n'); line != "ready\n" {
		_ = cmd.Wait()
		unavailable(t, "no FUSE mount: %s", &complaints)
	}
	t.Cleanup(func() {
		input.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v: %s", err, &complaints)
		}
	})
	return m
}

// send gives slowfs a command: "count", "hang" or "resume".
func (m *slowMount) send(command string) (c driveCounts) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	must(fmt.Fprintln(m.input, command))
	reply := must(m.replies.ReadString('\n'))
	must(fmt.Sscanf(reply, "reads=%d bytes=%d in_flight=%d peak_in_flight=%d",
		&c.reads, &c.bytes, &c.inFlight, &c.peak))
	return c
}

func (m *slowMount) model() string { return filepath.Join(m.dir, firstShard) }

// The real model's table.
const (
	tableHeads, tableWidth, tableRowBytes = 16, 160, 90
	realHeadRows                          = 20_000_003
	tableName                             = "per_layer_token_embd.weight"
)

// tableModel is the fixture, which is cheap to compute, with the real table's rows: 16 of 90 bytes a token.
type tableModel struct {
	dir  string
	hash ple.Hash
	size int64
}

// writeTableModel fills the rows of the given prompts and leaves the rest as holes. With no prompts it fills all.
func writeTableModel(t *testing.T, headRows int, prompts ...[]int32) *tableModel {
	t.Helper()
	const keys = "qwen4exp.ple."
	fixed, random := gguftest.Load(t, fixture), rand.New(rand.NewPCG(1, 2))
	m := &tableModel{dir: t.TempDir()}
	m.hash.Multipliers, _ = fixed.Meta.Uint64s(keys + "layer_multipliers")
	boundary, _ := fixed.Meta.Int(keys + "eos_token_id")
	m.hash.Boundary = int32(boundary)
	rows := 0
	for head := range tableHeads {
		m.hash.Offsets = append(m.hash.Offsets, uint64(rows))
		m.hash.Sizes = append(m.hash.Sizes, uint64(headRows+2*head))
		rows += headRows + 2*head
	}
	m.size = int64(rows) * tableRowBytes
	fixed.Meta[keys+"head_offsets"] = m.hash.Offsets
	fixed.Meta[keys+"head_vocab_sizes"] = m.hash.Sizes
	fixed.Meta[keys+"heads_per_ngram"] = uint32(tableHeads / 2)
	fixed.Meta["qwen4exp.embedding_length_per_layer_input"] = uint32(tableWidth)
	for _, name := range []string{"blk.1.ple_key.weight", "blk.1.ple_value.weight"} {
		w := fixed.Tensor(name)
		w.Shape[0] = tableHeads * tableWidth
		w.Data = nil
		for range w.Shape[0] * w.Shape[1] {
			w.Data = binary.LittleEndian.AppendUint32(w.Data, math.Float32bits(float32(random.NormFloat64()/50)))
		}
	}
	split := func(meta gguf.Metadata, shard uint16) gguf.Metadata {
		meta["split.no"] = shard
		meta["split.count"] = uint16(2)
		meta["split.tensors.count"] = int32(len(fixed.Tensors) + 1)
		return meta
	}
	fixed.Remove(tableName)
	split(fixed.Meta, 0)
	writeFile(t, filepath.Join(m.dir, firstShard), fixed.Bytes())

	file := must(os.Create(filepath.Join(m.dir, tableShard)))
	defer file.Close()
	table := gguf.Source{Name: tableName, Type: quant.IQ4_NL, Shape: []int{tableWidth, rows}}
	table.Write = func(w io.Writer) error {
		for left := m.size; left > 0; {
			n, err := w.Write(zeros[:min(left, int64(len(zeros)))])
			if err != nil {
				return err
			}
			left -= int64(n)
		}
		return nil
	}
	must(0, gguf.Write(holeWriter{file}, split(gguf.Metadata{}, 1), []gguf.Source{table}))
	must(0, file.Truncate(must(file.Seek(0, io.SeekCurrent))))
	start := gguftest.Open(t, m.path()).Tensor(tableName).Offset
	if prompts == nil {
		must(file.WriteAt(randomRows(random, rows), start))
	}
	for _, row := range m.distinctRows(prompts...) {
		must(file.WriteAt(randomRows(random, 1), start+row*tableRowBytes))
	}
	return m
}

func (m *tableModel) path() string { return filepath.Join(m.dir, firstShard) }

func (m *tableModel) distinctRows(prompts ...[]int32) (rows []int64) {
	for _, prompt := range prompts {
		rows = m.hash.AppendRows(rows, prompt, 0)
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

// randomRows returns IQ4_NL blocks: a scale and 32 four-bit codes.
func randomRows(random *rand.Rand, rows int) (stored []byte) {
	for range rows * tableWidth / 32 {
		stored = binary.LittleEndian.AppendUint16(stored, quant.ToHalf(1.0/64))
		stored = binary.LittleEndian.AppendUint64(stored, random.Uint64())
		stored = binary.LittleEndian.AppendUint64(stored, random.Uint64())
	}
	return stored
}

var zeros = make([]byte, 16<<20)

// holeWriter skips over zeros.
type holeWriter struct{ file *os.File }

func (w holeWriter) Write(p []byte) (int, error) {
	if len(p) > len(zeros) || !bytes.Equal(p, zeros[:len(p)]) {
		return w.file.Write(p)
	}
	_, err := w.file.Seek(int64(len(p)), io.SeekCurrent)
	return len(p), err
}

// freshPrompt has hardly an n-gram twice.
func freshPrompt(seed uint64, tokens int) []int32 {
	const ordinaryTokens = 450
	random, prompt := rand.New(rand.NewPCG(seed, 0)), make([]int32, tokens)
	for i := range prompt {
		prompt[i] = random.Int32N(ordinaryTokens)
	}
	return prompt
}
