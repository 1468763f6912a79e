package kernel

import (
	"sync"

	"golang.org/x/sys/cpu"
)

// instructionSet is a variant before its width is chosen.
type instructionSet struct {
	name string
	// All but products are nil if the processor can't run them.
	products, zmmProducts, permuting *products
}

// instructionSets lists those that this processor can run, the fastest first.
func instructionSets() (sets []instructionSet) {
	x86 := &cpu.X86
	// Every processor with these two also converts half-precision floats.
	if !x86.HasAVX2 || !x86.HasFMA {
		return nil
	}
	var zmm, zmmVNNI, permuting *products
	if x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL {
		zmm = &productsZMM
		if x86.HasAVX512VNNI || standIn {
			zmmVNNI = &productsZMMVNNI
		}
		if x86.HasAVX512VNNI && x86.HasAVX512VBMI {
			permuting = &productsZMMVBMI
		}
	}
	if x86.HasAVXVNNI || standIn {
		sets = append(sets, instructionSet{"AVX-VNNI", &productsAVXVNNI, zmmVNNI, permuting})
	}
	if x86.HasAVX512VNNI && x86.HasAVX512VL || standIn {
		sets = append(sets, instructionSet{"AVX-512 VNNI", &productsAVX512VNNI, zmmVNNI, permuting})
	}
	return append(sets, instructionSet{"AVX2", &productsAVX2, zmm, nil})
}

var sharedTables = sync.OnceValue(newUnpackerTables)

func (s instructionSet) variant(width Width) Variant {
	return Variant{Name: s.name, Width: width, Panels: true, New: func() Set {
		k := &avx2{products: s.products, zmmFloats: width.Float, tables: sharedTables()}
		k.permuting, k.oneToken = s.permuting, width.OneToken
		if width.Quantised {
			k.zmmProducts = s.zmmProducts
		}
		return k
	}}
}

// widths lists the set's variants: with 256 bits, and then with 512 if the processor can run that.
func (s instructionSet) widths() []Variant {
	if s.zmmProducts == nil {
		return []Variant{s.variant(Width{})}
	}
	widest := Width{Float: true, Quantised: true}
	for t := range signedCodebooks {
		widest.OneToken[t] = s.permuting != nil
	}
	return []Variant{s.variant(Width{}), s.variant(widest)}
}

var simdVariants = sync.OnceValue(func() (variants []Variant) {
	for _, set := range instructionSets() {
		widths := set.widths()
		switch {
		case !widths[0].trusted():
		case len(widths) > 1 && widths[1].agreesWith(widths[0]):
			variants = append(variants, set.variant(fasterWidth(widths[0], widths[1])))
		default:
			variants = append(variants, widths[0])
		}
	}
	return variants
})

// Pause tells the processor that the caller is waiting in a loop.
func Pause() { pause() }
