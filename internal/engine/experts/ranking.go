package experts

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// Upstream Strata's expert-profile.bin is a header, and then pairs of layer and expert from the hottest down. A table
// of ranks follows, which says nothing more.
const (
	rankingMagic   = "STRP"
	rankingVersion = 1
)

type rankingHeader struct {
	Magic                           [4]byte
	Version, Layers, Experts, Slots uint32
	Ranked                          uint32
}

const (
	// rankingTokens is what a ranking is worth against new evidence. It is somebody else's use, and has no figures.
	rankingTokens = 512
	// rankingSpread is the deviation of log rates with which an eighth of the experts get 41% of the uses, as reported.
	rankingSpread = 0.92
	// usualRate is that of an average expert: 10 of 512.
	usualRate = 0.02
)

// ReadRanking reads upstream Strata's expert-profile.bin for a model whose layers have so many experts each.
// The last draftLayers of those layers may be absent from the file.
func ReadRanking(r io.Reader, counts []int, draftLayers int) (*Profile, error) {
	layers, experts := len(counts), 0
	if layers > 0 {
		experts = counts[0]
	}
	var h rankingHeader
	err := binary.Read(r, binary.LittleEndian, &h)
	switch {
	case err != nil && !endedEarly(err):
		return nil, err
	case err != nil || string(h.Magic[:]) != rankingMagic:
		return nil, errors.New("this is not an expert profile, which has a header that begins with " + rankingMagic)
	case h.Version != rankingVersion:
		return nil, fmt.Errorf("the profile has version %d, and strata reads version %d", h.Version, rankingVersion)
	case int(h.Experts) != experts || int(h.Layers) != layers && int(h.Layers) != layers-draftLayers:
		return nil, fmt.Errorf("the profile is for %d layers of %d experts, and the model has %d of %d",
			h.Layers, h.Experts, layers-draftLayers, experts)
	case h.Ranked > h.Layers*h.Experts:
		return nil, fmt.Errorf("the profile claims to rank %d experts, of %d in all", h.Ranked, h.Layers*h.Experts)
	}
	pairs := make([]struct{ Layer, Expert uint16 }, h.Ranked)
	if err := binary.Read(r, binary.LittleEndian, pairs); endedEarly(err) {
		return nil, fmt.Errorf("the profile is cut short: it should rank %d experts", h.Ranked)
	} else if err != nil {
		return nil, err
	}
	p := Uniform(counts)
	p.tokens = rankingTokens
	for rank, pair := range pairs {
		if uint32(pair.Layer) >= h.Layers || int(pair.Expert) >= min(experts, counts[pair.Layer]) {
			return nil, fmt.Errorf("the profile ranks expert %d of layer %d, which the model does not have",
				pair.Expert, pair.Layer)
		}
		rate := &p.rates[pair.Layer][pair.Expert]
		*rate = max(*rate, rateOfRank(rank, int(h.Layers)*experts))
	}
	return p, nil
}

func endedEarly(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// rateOfRank takes rates to be log-normal.
func rateOfRank(rank, all int) float32 {
	deviations := math.Sqrt2 * math.Erfinv(1-float64(2*rank+1)/float64(all))
	return float32(usualRate * math.Exp(rankingSpread*(deviations-rankingSpread/2)))
}
