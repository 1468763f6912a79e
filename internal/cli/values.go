package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"strata/internal/contract"
)

// autoOrNumber is the value of a flag that takes auto|N. With auto, it is not set.
type autoOrNumber struct{ contract.Optional[int] }

// UnmarshalText is called by the parser.
func (a *autoOrNumber) UnmarshalText(text []byte) error {
	if string(text) == "auto" {
		*a = autoOrNumber{}
		return nil
	}
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return fmt.Errorf("must be auto or a number, not %q", text)
	}
	a.Optional = contract.Some(n)
	return nil
}

func (a *autoOrNumber) check(flag string, least int) error {
	return checkRange(flag, a.Or(least), least, math.MaxInt32)
}

// kvFormat is the value of --kv.
type kvFormat string

// UnmarshalText takes fp16, which is upstream Strata's spelling, for f16. The parser then checks the value.
func (f *kvFormat) UnmarshalText(text []byte) error {
	*f = kvFormat(text)
	if *f == "fp16" {
		*f = "f16"
	}
	return nil
}

// effortLevel is the value of --reasoning-effort.
type effortLevel string

// UnmarshalText takes the names that requests may give.
func (e *effortLevel) UnmarshalText(text []byte) error {
	levels := []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}
	name := strings.ToLower(string(text))
	if name == "off" || name == "false" {
		name = "none"
	}
	if !slices.Contains(levels, name) {
		return fmt.Errorf("must be one of %s, not %.40q", strings.Join(levels, ", "), text)
	}
	*e = effortLevel(name)
	return nil
}

// orZero returns the value of a flag, or 0 if it was not given. In contract.Settings, that stands for the default.
func orZero(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}

// checkGiven is checkRange for a flag that may be left out.
func checkGiven(flag string, n *int, least, most int) error {
	if n == nil {
		return nil
	}
	return checkRange(flag, *n, least, most)
}

func checkRange(flag string, n, least, most int) error {
	switch {
	case n < least:
		return fmt.Errorf("%s must be at least %d, not %d", flag, least, n)
	case n > most:
		return fmt.Errorf("%s must be at most %d, not %d", flag, most, n)
	}
	return nil
}

func checkProbability(flag string, p float32) error {
	if !(p >= 0 && p <= 1) { // so that NaN fails too
		return fmt.Errorf("%s must be from 0 to 1, not %v", flag, p)
	}
	return nil
}

func checkSeconds(flag string, s float64) error {
	if !(s >= 0) { // so that NaN fails too
		return fmt.Errorf("%s must be 0 or more seconds, not %v", flag, s)
	}
	return nil
}

// seconds caps a time at some decades, so that it fits in a Duration.
func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }
