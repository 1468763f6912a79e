package grammar

import (
	"cmp"
	"encoding/json"
	"math/big"
	"strconv"
	"strings"
	"sync"
)

// maxDigits bounds both parts of a number, so that none goes on for ever. A 64-bit value needs 20.
const maxDigits = 24

var (
	anyInteger = builtIn(`0|-?[1-9]\d{0,23}`)
	anyNumber  = builtIn(`-?(0|[1-9]\d{0,23})(\.\d{1,24})?([eE][+-]?([0-2]?\d)?\d)?`)
)

// bound is one end of a range. The zero value is no bound.
type bound struct {
	value           *big.Rat
	whole, fraction string // the digits of its magnitude
	exclusive       bool
}

// rational returns the value of a JSON number, or nil for any other value and for one that float64 could not hold.
func rational(value any) *big.Rat {
	text, _ := value.(json.Number)
	if i := strings.IndexAny(string(text), "eE"); i >= 0 {
		if exponent, err := strconv.Atoi(string(text[i+1:])); err != nil || exponent < -400 || exponent > 400 {
			return nil
		}
	}
	if len(text) > 400 {
		return nil
	}
	r, _ := new(big.Rat).SetString(string(text))
	return r
}

// tighten moves the bound to value if that is further in the direction, which is 1 for a minimum and -1 for a maximum.
func (b *bound) tighten(value *big.Rat, exclusive bool, direction int) {
	if value == nil || !b.admits(value, direction) {
		return
	}
	places, _ := value.FloatPrec()
	b.value, b.exclusive = value, exclusive
	b.whole, b.fraction, _ = strings.Cut(new(big.Rat).Abs(value).FloatString(places), ".")
}

func (b *bound) admits(value *big.Rat, direction int) bool {
	return b.value == nil || b.admitsOrder(value.Cmp(b.value), direction)
}

func (b *bound) admitsOrder(order, direction int) bool {
	return order == direction || order == 0 && !b.exclusive
}

// numberRange is what a schema asks of a number.
type numberRange struct {
	bounds  [2]bound // the minimum and the maximum
	integer bool
	step    int // an integer is a multiple of it, unless it is 0
}

var directions = [2]int{1, -1}

func (r *numberRange) admits(value *big.Rat) bool {
	if r.integer && !value.IsInt() {
		return false
	}
	if r.step > 0 && new(big.Int).Rem(value.Num(), big.NewInt(int64(r.step))).Sign() != 0 {
		return false
	}
	return r.bounds[0].admits(value, 1) && r.bounds[1].admits(value, -1)
}

type numberPart uint8

const (
	partSign numberPart = iota
	partWhole
	partZero // the whole part is 0
	partFraction
	partExponentSign
	partExponent
)

// numeral is a state of a range's automaton: all that matters about the beginning of a number.
type numeral struct {
	part              numberPart
	digits            int    // in this part
	order             [2]int // of the magnitude so far against each bound's
	remainder         int
	negative, nonzero bool
	scientific        bool // the whole part is one digit, not 0
	exponent          int  // its magnitude
	negativeExponent  bool
}

// automaton returns the numbers of the range, in plain decimals. Those that are not integers may also be in scientific
// notation, wherever the range has every number with that exponent.
func (r *numberRange) automaton(b *budget) *automaton {
	if r.bounds[0].value == nil && r.bounds[1].value == nil && r.step == 0 {
		if r.integer {
			return anyInteger()
		}
		return anyNumber()
	}
	return explore(b, numeral{}, func(n numeral, link func(lo, hi rune, to numeral)) bool {
		for _, c := range "+-.0123456789Ee" {
			if next, ok := r.read(n, byte(c)); ok {
				link(c, c, next)
			}
		}
		return r.accepts(n)
	})
}

func (r *numberRange) read(n numeral, c byte) (numeral, bool) {
	inWhole := n.part == partWhole || n.part == partZero
	switch c {
	case '+', '-':
		if n.part == partExponentSign {
			n.part = partExponent
			n.negativeExponent = c == '-'
			return n, true
		}
		least := r.bounds[0].value
		return numeral{negative: true}, c == '-' && n == numeral{} && (least == nil || least.Sign() < 0)
	case '.':
		n.order = r.wholeOrder(n)
		n.scientific = n.part == partWhole && n.digits == 1
		n.part = partFraction
		n.digits = 0
		return n, inWhole && !r.integer
	case 'e', 'E':
		ok := n.part == partWhole && n.digits == 1 || n.scientific && n.digits > 0
		return numeral{part: partExponentSign, negative: n.negative}, ok && !r.integer
	}
	if n.part >= partExponentSign {
		n.part = partExponent
		n.digits++
		n.exponent = n.exponent*10 + int(c-'0')
		return n, n.digits <= 2
	}
	return r.readDigit(n, c), n.part != partZero && n.digits < maxDigits
}

func (r *numberRange) readDigit(n numeral, c byte) numeral {
	if n.part == partSign {
		n.part = partWhole
		if c == '0' {
			n.part = partZero
		}
	}
	for i, b := range r.bounds {
		if b.value == nil {
			continue
		}
		digits := b.whole
		if n.part == partFraction {
			digits = b.fraction
		}
		other := byte('0')
		if n.digits < len(digits) {
			other = digits[n.digits]
		} else if n.part != partFraction {
			n.order[i] = 1
		}
		n.order[i] = cmp.Or(n.order[i], cmp.Compare(c, other))
	}
	if r.step > 0 {
		n.remainder = (n.remainder*10 + int(c-'0')) % r.step
	}
	n.digits++
	n.nonzero = n.nonzero || c != '0'
	return n
}

// wholeOrder compares a finished whole part with those of the bounds.
func (r *numberRange) wholeOrder(n numeral) (order [2]int) {
	for i, b := range r.bounds {
		order[i] = cmp.Or(cmp.Compare(n.digits, len(b.whole)), n.order[i])
	}
	return order
}

func (r *numberRange) accepts(n numeral) bool {
	switch {
	case n.digits == 0:
		return false
	case n.part == partExponent:
		return r.holdsDecade(n)
	case n.remainder != 0 || n.negative && !n.nonzero:
		return false
	case n.part != partFraction:
		n.order = r.wholeOrder(n)
		n.digits = 0
	}
	for i, b := range r.bounds {
		if b.value == nil {
			continue
		}
		order := n.order[i]
		if order == 0 && n.digits < len(b.fraction) {
			order = -1
		}
		if n.negative != (b.value.Sign() < 0) {
			order = 1
		}
		if n.negative {
			order = -order
		}
		if !b.admitsOrder(order, directions[i]) {
			return false
		}
	}
	return true
}

// powersOfTen has the ends of every decade that an exponent of two digits can name.
var powersOfTen = sync.OnceValue(func() map[int]*big.Rat {
	powers := map[int]*big.Rat{}
	for exponent := -99; exponent <= 100; exponent++ {
		powers[exponent] = rational(json.Number("1e" + strconv.Itoa(exponent)))
	}
	return powers
})

// holdsDecade reports whether the range has all the numbers of n's sign and exponent.
func (r *numberRange) holdsDecade(n numeral) bool {
	exponent := n.exponent
	if n.negativeExponent {
		exponent = -exponent
	}
	near, far := powersOfTen()[exponent], powersOfTen()[exponent+1]
	outer := 1 // the index of the bound on the far side
	if n.negative {
		near, far = new(big.Rat).Neg(near), new(big.Rat).Neg(far)
		outer = 0
	}
	limit := r.bounds[outer]
	limit.exclusive = false // the decade stops short of its far end
	return r.admits(near) && limit.admits(far, directions[outer])
}
