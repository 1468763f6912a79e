package draft

import "time"

const (
	// costDecay is the share of past measurements kept at each new one: about the last 50 steps.
	costDecay = 0.98
	// assumedRowShare is an extra row's cost, as a share of a step, until steps of different sizes have been timed. It
	// is low, so that after a while without drafts they are tried again.
	assumedRowShare = 0.2
	// assumptionWeight is how much spread in row counts it takes to outweigh that assumption.
	assumptionWeight = 1.0
	// outlier caps a measurement at so many times what was expected: a step that the system paused says nothing about
	// the cost of rows.
	outlier = 2
)

// Costs learns how long an engine's decode steps take, waits for the n-gram table included. The zero value is ready.
type Costs struct {
	// Decayed sums for a least-squares line through (rows, seconds).
	weight, rows, seconds, rowSquares, products float64
	// layerSeconds is the mean time of one pass of the draft layer.
	layerSeconds float64
}

// Step records a step that had decode rows and drafts, but no prefill.
func (c *Costs) Step(rows int, took time.Duration) {
	x, y := float64(rows), took.Seconds()
	if c.weight > 0 {
		y = min(y, outlier*c.step(rows))
	}
	c.weight = c.weight*costDecay + 1
	c.rows = c.rows*costDecay + x
	c.seconds = c.seconds*costDecay + y
	c.rowSquares = c.rowSquares*costDecay + x*x
	c.products = c.products*costDecay + x*y
}

// Layer records a pass of the draft layer.
func (c *Costs) Layer(took time.Duration) {
	if c.layerSeconds == 0 {
		c.layerSeconds = took.Seconds()
	}
	c.layerSeconds += (min(took.Seconds(), outlier*c.layerSeconds) - c.layerSeconds) / 8
}

// row is the expected time for one more row. Before any step has been timed, its unit is a step of one row.
func (c *Costs) row() float64 {
	if c.weight == 0 {
		return assumedRowShare
	}
	rows, seconds := c.rows/c.weight, c.seconds/c.weight
	assumed := seconds * assumedRowShare / (1 + assumedRowShare*(rows-1))
	covariance := c.products - rows*c.seconds
	variance := c.rowSquares - rows*c.rows
	slope := (covariance + assumptionWeight*assumed) / (variance + assumptionWeight)
	// A row is never free, and never costs more than the mean row does.
	return min(max(slope, seconds/rows/50), seconds/rows)
}

// step is the expected time for a step.
func (c *Costs) step(rows int) float64 {
	if c.weight == 0 {
		return 1 + assumedRowShare*float64(rows-1)
	}
	mean := c.seconds / c.weight
	return max(mean+c.row()*(float64(rows)-c.rows/c.weight), c.row()*float64(rows))
}
