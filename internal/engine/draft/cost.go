package draft

import "time"

const (
	// costMemory is the share of past measurements kept at each new one: about the last 50 steps.
	costMemory = 0.98
	// assumedRowShare is an extra row's cost, as a share of a step, until steps of different sizes have been timed. It
	// is hopeful, so that after a while without drafts they are tried again.
	assumedRowShare = 0.2
	// assumptionWeight is how much spread in row counts it takes to outweigh that assumption.
	assumptionWeight = 1.0
	// outlier caps a measurement, relative to what was expected: a descheduled step says nothing about rows.
	outlier = 2
)

// Costs learns what an engine's steps take, waits for the table included. The zero value knows nothing yet.
type Costs struct {
	// Decayed sums for a least-squares line through (rows, seconds).
	weight, rows, seconds, rowSquares, products float64
	// layerSeconds is the mean time of one pass of the draft layer.
	layerSeconds float64
}

// Step records a step that had only answers' rows.
func (c *Costs) Step(rows int, took time.Duration) {
	x, y := float64(rows), took.Seconds()
	if c.weight > 0 {
		y = min(y, outlier*c.step(rows))
	}
	c.weight = c.weight*costMemory + 1
	c.rows = c.rows*costMemory + x
	c.seconds = c.seconds*costMemory + y
	c.rowSquares = c.rowSquares*costMemory + x*x
	c.products = c.products*costMemory + x*y
}

// Layer records a pass of the draft layer.
func (c *Costs) Layer(took time.Duration) {
	if c.layerSeconds == 0 {
		c.layerSeconds = took.Seconds()
	}
	c.layerSeconds += (min(took.Seconds(), outlier*c.layerSeconds) - c.layerSeconds) / 8
}

// row is the expected time for one more row.
func (c *Costs) row() float64 {
	if c.weight == 0 {
		return assumedRowShare
	}
	rows, seconds := c.rows/c.weight, c.seconds/c.weight
	assumed := seconds * assumedRowShare / (1 + assumedRowShare*(rows-1))
	slope := (c.products - rows*c.seconds + assumptionWeight*assumed) / (c.rowSquares - rows*c.rows + assumptionWeight)
	// A row is never free, nor dearer than a step of its own.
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
