package device

import "strata/internal/files/quant"

// The settings and weights of the coarse operations. σ is the logistic function, and silu(x) = x·σ(x).

// draftingReach is the spare rows in the rings of a draft layer, which runs ahead of a sequence's tentative rows.
const draftingReach = 2 * MaxTentative

// Norm is Weight·x / sqrt(mean(x²) + Epsilon), with the mean taken over each Width numbers of a row.
type Norm struct {
	Weight  *Weight // nil leaves x as it is, where an operation says so
	Width   int
	Epsilon float32
}

// FeedForward is Down (silu(Gate x)·(Up x)).
type FeedForward struct {
	Gate, Up, Down *Weight
}

// Matrices lists the three in the order of their use.
func (op *FeedForward) Matrices() [3]*Weight { return [...]*Weight{op.Gate, op.Up, op.Down} }

// Mixture is a sum of the Used experts that Router scores highest, weighted by the softmax of those scores, and of
// the shared expert, weighted by σ(SharedGate x). Ties go to the lower expert.
type Mixture struct {
	Index      int // among the model's mixtures
	Router     *Weight
	Used       int
	Experts    FeedForward
	Shared     FeedForward
	SharedGate *Weight
}

// Count is the number of routed experts.
func (op *Mixture) Count() int { return op.Experts.Gate.Count }

// ExpertBytes is the size of one routed expert in its file.
func (op *Mixture) ExpertBytes() (total int64) {
	for _, w := range op.Experts.Matrices() {
		total += w.StoredBytes() / int64(w.Count)
	}
	return total
}

// GatedRead makes one input of a residual's C streams. With n the normed streams, it is the mean over the streams of
// σ(Up silu(Down n / C))·n, and the output's gates are 2σ(Inject n / C).
type GatedRead struct {
	Norm             Norm
	Down, Up, Inject *Weight
}

// DeltaNet is the gated delta rule, between its input and output projections. Its input's columns are the queries,
// keys and values, the output's gates, and each value head's rate and decay. Value head h uses key head h mod KeyHeads.
type DeltaNet struct {
	KeyHeads, ValueHeads, Width int
	Conv                        *Weight
	DecayScale, DecayBias       *Weight
	Norm                        Norm
	SiluGate                    bool // rather than σ
	StateOffset                 int  // in bytes
}

// Channels is the number of queries', keys' and values' columns.
func (op *DeltaNet) Channels() int { return (2*op.KeyHeads + op.ValueHeads) * op.Width }

// HistoryRows is the length of the ring of the convolution's inputs.
func (op *DeltaNet) HistoryRows() int { return op.Conv.Cols - 1 + MaxTentative }

// JournalCols is the size of a tentative row's note: its keys, values, rates and decays.
func (op *DeltaNet) JournalCols() int { return (op.KeyHeads+op.ValueHeads)*op.Width + 2*op.ValueHeads }

// StateBytes covers each value head's matrix, the convolution's ring and the journal.
func (op *DeltaNet) StateBytes() int {
	return 4 * (op.ValueHeads*op.Width*op.Width + op.HistoryRows()*op.Channels() + MaxTentative*op.JournalCols())
}

// Attention is causal attention, between its input and output projections. Its input's columns are the queries (each
// head followed by its gate, if Gated), the keys and the values, and then the indexer's queries and key.
type Attention struct {
	Heads, KeyHeads, Width int
	Gated                  bool
	QueryNorm, KeyNorm     Norm // may be absent
	Rope                   *Rope
	Indexer                *Indexer // nil attends to every position
	// Cache is F16, F32, or Q8_0 if Width is whole blocks.
	Cache      quant.Type
	PageOffset int // in bytes
}

// Indexer narrows a row's attention to the Blocks best full blocks and the unfinished one. A block's key is the mean of
// its positions' keys, normed and turned as its first token is; its score is the sum of the heads' positive products
// with that key. Ties go to the earlier block.
type Indexer struct {
	Heads, Width           int
	BlockPositions, Blocks int
	QueryNorm, KeyNorm     Norm
	StateOffset            int // in bytes
}

// StateBytes covers a ring of the last positions' keys.
func (op *Indexer) StateBytes() int { return 4 * (op.BlockPositions + draftingReach) * op.Width }

// BlockKeyType is never int8: block keys are a small part of the cache, and decide what is seen at all.
func (op *Attention) BlockKeyType() quant.Type {
	if op.Cache == quant.F32 {
		return quant.F32
	}
	return quant.F16
}

// QueryCols is the number of the queries' columns, gates included.
func (op *Attention) QueryCols() int {
	if op.Gated {
		return 2 * op.Heads * op.Width
	}
	return op.Heads * op.Width
}

// PageBytes covers a page's keys and values, and the keys of the blocks that end in it.
func (op *Attention) PageBytes() int {
	bytes := 2 * op.KeyHeads * PagePositions * op.Cache.RowBytes(op.Width)
	if index := op.Indexer; index != nil {
		bytes += ((PagePositions-1)/index.BlockPositions + 1) * op.BlockKeyType().RowBytes(index.Width)
	}
	return bytes
}

// NGram gates Value e into each stream by how well Key e agrees with that stream, and adds the result and the silu of a
// dilated convolution over its norm.
type NGram struct {
	Key, Value                   *Weight
	KeyNorm, QueryNorm, ConvNorm Norm
	Conv                         *Weight
	Dilation                     int
	StateOffset                  int // in bytes
}

// HistoryRows is the length of the ring of the convolution's inputs.
func (op *NGram) HistoryRows() int { return (op.Conv.Cols-1)*op.Dilation + MaxTentative }

// StateBytes covers that ring.
func (op *NGram) StateBytes() int { return 4 * op.HistoryRows() * op.Conv.Rows }

// VocabularyParts are ranges of consecutive tokens, all of one size but for the last.
const VocabularyParts = 64

// PartTokens is that size.
func PartTokens(vocab int) int { return (vocab-1)/VocabularyParts + 1 }

// Shortlist has a bit for each part of the vocabulary. It is never empty.
type Shortlist uint64

// Delay hands a row on to the next position.
type Delay struct {
	Width       int
	StateOffset int // in bytes
}

// StateBytes covers a ring of the last rows.
func (op *Delay) StateBytes() int { return 4 * (1 + draftingReach) * op.Width }
