package cli

type benchCommands struct{}
