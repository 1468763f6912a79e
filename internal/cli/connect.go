package cli

type clientCommands struct{}
