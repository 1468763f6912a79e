package synthetic

import (
	"bytes"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"sync"

	"strata/internal/files/quant"
)

const (
	// poolValues is few enough for a pool to stay in the processor's cache while a tensor is copied from it.
	poolValues = 256 << 10
	// pieceValues is how many are copied from one place in a pool. A row has several pieces, so rows don't repeat.
	pieceValues = 1024
)

// tensor is stored as a series of pieces of one size, any of which can be had without the ones before it.
type tensor struct {
	name string
	typ  quant.Type
	dims []int

	pieceBytes int
	// piece returns bytes that the caller must not change. It is safe for concurrent use.
	piece func(index int64) []byte
}

func (t *tensor) size() int64 {
	size := int64(t.typ.RowBytes(t.dims[0]))
	for _, n := range t.dims[1:] {
		size *= int64(n)
	}
	return size
}

// read fills p with the stored bytes from an offset on.
func (t *tensor) read(p []byte, offset int64) {
	index, skip := offset/int64(t.pieceBytes), offset%int64(t.pieceBytes)
	for ; len(p) > 0; index++ {
		p = p[copy(p, t.piece(index)[skip:]):]
		skip = 0
	}
}

func constantTensor(name string, value float32, size int) tensor {
	data := bytes.Repeat(le.AppendUint32(nil, math.Float32bits(value)), size)
	return tensor{name, quant.F32, []int{size}, len(data), func(int64) []byte { return data }}
}

// randomTensor has weights with a mean of zero and the given root mean square.
func randomTensor(name string, t quant.Type, rms float64, dims []int) tensor {
	pool := sync.OnceValue(func() []byte { return poolOf(poolKey{t, rms}) })
	seed := seedOf(name)
	blockBytes, pieceBytes := t.BlockBytes(), t.RowBytes(pieceValues)
	starts := uint64((poolValues - pieceValues) / t.BlockValues())
	return tensor{name, t, dims, pieceBytes, func(index int64) []byte {
		block := scramble(seed<<32+uint64(index)) >> 32 * starts >> 32
		return pool()[int(block)*blockBytes:][:pieceBytes]
	}}
}

func seedOf(name string) uint64 { return uint64(crc32.ChecksumIEEE([]byte(name))) }

// scramble is the mixing step of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

type poolKey struct {
	typ quant.Type
	rms float64
}

// pools has the random blocks of each poolKey that has been read from. A model has a few dozen.
var pools sync.Map

func poolOf(key poolKey) []byte {
	if pool, ok := pools.Load(key); ok {
		return pool.([]byte)
	}
	rng := rand.New(rand.NewPCG(uint64(key.typ), math.Float64bits(key.rms)))
	pool := randomWeights(rng, key.typ, poolValues, key.rms)
	pools.Store(key, pool)
	return pool
}
