// Package units writes sizes and counts for people to read.
package units

import (
	"fmt"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"
)

// digits tell sizes apart as finely as anyone needs.
const digits = 3

// Memory writes a size in binary units, in which RAM and VRAM are sold and shown: "22.3 GiB".
func Memory(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), digits) }

// File writes a size in decimal units, in which drives are sold and downloads are shown: "28.8 GB".
func File(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", max(bytes, 0))
	}
	// humanize picks the unit before it rounds, and would write 999,999 as "1000 kB".
	step := math.Pow10(len(strconv.FormatInt(bytes, 10)) - digits)
	return humanize.BytesN(uint64(math.Round(float64(bytes)/step)*step), digits)
}

// Count groups a number's digits: "8,069".
func Count[T int | int64](n T) string { return humanize.Comma(int64(n)) }
