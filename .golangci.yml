version: "2"

run:
  allow-parallel-runners: true
  build-tags: [compatibility, flood]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - fatcontext
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - godox
    - intrange
    - lll
    - makezero
    - mirror
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    gocognit:
      min-complexity: 35
    govet:
      enable: [nilness, unusedwrite]
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      benchmark:
        begin: false
  exclusions:
    presets:
      - std-error-handling # unchecked Close, Remove and printing
    rules:
      - linters: [revive]
        text: "^var-naming: "
        source: 'Q\d_' # ggml's type names, such as IQ2_XS, keep their spelling

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [strata]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
