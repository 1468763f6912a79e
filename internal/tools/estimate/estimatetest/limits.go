// Package estimatetest has recorded limits, so that tests of estimates depend on no timing.
package estimatetest

import (
	"strata/internal/files/quant"
	"strata/internal/tools/estimate"
)

// picoseconds are MeasureCPU's One, Few, Many and Pack on the two cores of docs/performance.md: medians of five runs.
var picoseconds = map[quant.Type][4]float64{
	quant.F32:     {108, 192, 1180, 936},
	quant.F16:     {54, 124, 1085, 471},
	quant.Q4_0:    {17, 54, 648, 10},
	quant.Q4_1:    {20, 65, 726, 20},
	quant.Q5_0:    {22, 64, 680, 21},
	quant.Q5_1:    {22, 70, 783, 22},
	quant.Q8_0:    {30, 77, 935, 25},
	quant.Q2_K:    {12, 50, 615, 5},
	quant.Q3_K:    {18, 58, 633, 6},
	quant.Q4_K:    {19, 56, 589, 12},
	quant.Q5_K:    {21, 55, 695, 13},
	quant.Q6_K:    {28, 62, 648, 15},
	quant.IQ2_XXS: {39, 74, 737, 9},
	quant.IQ2_XS:  {30, 89, 802, 9},
	quant.IQ3_XXS: {62, 124, 912, 13},
	quant.IQ1_S:   {28, 62, 612, 3},
	quant.IQ4_NL:  {18, 84, 963, 15},
	quant.IQ3_S:   {55, 86, 732, 10},
	quant.IQ2_S:   {28, 85, 773, 8},
	quant.IQ4_XS:  {19, 73, 822, 10},
	quant.IQ1_M:   {26, 74, 626, 4},
	quant.BF16:    {53, 124, 1079, 476},
	quant.Q2_0:    {12, 58, 653, 10},
}

// Zen3 is the machine of docs/performance.md, made so many times faster. Its drive gives 0.9 GB/s.
func Zen3(faster float64) estimate.Limits {
	unit := 1e-12 / faster
	cpu := estimate.CPU{Threads: int(max(2*faster, 1)), Products: map[quant.Type]estimate.Product{}, Value: 158 * unit}
	for t, p := range picoseconds {
		cpu.Products[t] = estimate.Product{One: p[0] * unit, Few: p[1] * unit, Many: p[2] * unit, Pack: p[3] * unit}
	}
	drive := estimate.Drive{ReadsPerSecond: 30e3, BytesPerSecond: 0.9e9}
	return estimate.Limits{CPU: cpu, Drive: drive, GPU: estimate.TypicalGPU(false)}
}
