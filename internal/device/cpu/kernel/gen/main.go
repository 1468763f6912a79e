// Gen writes the x86 kernels as Go assembly. It is a module of its own so that the product does not depend on avo.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

// asm receives the instructions of the file being written.
var asm *build.Context

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gen FOLDER")
	}
	for name, emit := range map[string]func(){
		"quantised": quantisedProducts,
		"float":     floatProducts,
		"vector":    vectorKernels,
		"limit":     limitKernels,
		"mixer":     mixerKernels,
	} {
		if err := write(filepath.Join(os.Args[1], "gen_"+name+"_amd64"), emit); err != nil {
			log.Fatalf("%s: %v", name, err)
		}
	}
}

// highRegister finds the registers that only AVX-512 has, to which avo turns when it runs out of others.
var highRegister = regexp.MustCompile(`.*\b[XY](1[6-9]|[23]\d)\b.*`)

func write(stem string, emit func()) error {
	asm, constants = build.NewContext(), map[[8]uint32]mem{}
	emit()
	file, err := asm.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	config := printer.Config{Name: "gen", Pkg: "kernel"}
	if err := save(stem+".go", printer.NewStubs(config), file); err != nil {
		return err
	}
	return save(stem+".s", printer.NewGoAsm(config), file)
}

func save(path string, p printer.Printer, file *ir.File) error {
	text, err := p.Print(file)
	if err != nil {
		return err
	}
	if line := highRegister.Find(text); line != nil {
		return fmt.Errorf("out of registers at %q", line)
	}
	return os.WriteFile(path, text, 0o644) //nolint:gosec // source files are public
}
