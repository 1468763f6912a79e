// Strata runs language models, for coding agents or in the terminal. See "strata --help".
package main

import (
	"os"

	"strata/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
