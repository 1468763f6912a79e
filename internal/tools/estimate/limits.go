package estimate

import (
	"strata/internal/engine/device/vulkan"
	"strata/internal/files/quant"
)

// Limits are a PC's speeds.
type Limits struct {
	CPU   CPU
	Drive Drive
	// GPU is needed only for a plan with VRAM.
	GPU GPU
}

// CPU has the times of the processor's work, in seconds, with all its threads at once.
type CPU struct {
	Threads  int                    `json:"threads"`
	Products map[quant.Type]Product `json:"products"`
	// Value is for one activation in an element-wise operation.
	Value float64 `json:"value"`
}

// The numbers of tokens that products are timed with: an expert's share of a short prompt, and several full tiles.
const fewTokens, manyTokens = 8, 96

// Product has the times for one weight of a type, which comes from RAM.
type Product struct {
	// One, Few and Many are for multiplying it by one token, fewTokens and manyTokens.
	One  float64 `json:"one"`
	Few  float64 `json:"few"`
	Many float64 `json:"many"`
	// Pack is for rearranging it after a read.
	Pack float64 `json:"pack"`
}

// time interpolates between the timings.
func (p Product) time(tokens float64) float64 {
	// Many is timed on so few rows that a tenth of it is the rounding of activations, which is counted elsewhere.
	p.Many *= 0.9
	switch {
	case tokens <= fewTokens:
		return p.One + (p.Few-p.One)*(tokens-1)/(fewTokens-1)
	case tokens <= manyTokens:
		return p.Few + (p.Many-p.Few)*(tokens-fewTokens)/(manyTokens-fewTokens)
	}
	return p.Many * tokens / manyTokens
}

// GPU has a card's peak rates.
type GPU struct {
	// Memory and Bus are bytes a second: from VRAM, and from RAM to VRAM.
	Memory float64 `json:"vram_bytes_per_s"`
	Bus    float64 `json:"upload_bytes_per_s"`
	// Madds are multiply-adds a second, on cooperative matrices if it has them.
	Madds      float64 `json:"madds_per_s"`
	RoundTripS float64 `json:"round_trip_s"`
	// Measured is unset if these are a typical card's.
	Measured bool `json:"measured"`
}

// TypicalGPU stands for a GPU that has not been measured: an RTX 5070 on PCIe 4, or a recent laptop's integrated one.
func TypicalGPU(integrated bool) GPU {
	if integrated {
		return GPU{Memory: 90e9, Bus: 20e9, Madds: 4e12, RoundTripS: 100e-6}
	}
	return GPU{Memory: 672e9, Bus: 23e9, Madds: 31e12, RoundTripS: 100e-6}
}

// MeasuredGPU takes the rates that vulkan.Measure found.
func MeasuredGPU(s vulkan.Speeds) GPU {
	return GPU{
		Memory: s.Memory, Bus: s.Upload, Madds: max(s.Madds[vulkan.MatrixUnit], s.Madds[vulkan.FloatUnit]),
		RoundTripS: s.RoundTrip.Seconds(), Measured: true,
	}
}
