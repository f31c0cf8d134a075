version: "2"

run:
  timeout: 30m

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, revive, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    # The layers of docs/architecture.md. Tests may reach across them.
    depguard:
      rules:
        events:
          files: ["**/events/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster, desc: events imports nothing of ours}
        runtimes:
          list-mode: lax
          files: ["**/functions/**", "**/cmd/muster/**", "!$test"]
          allow:
            - github.com/muster/muster/events
            - github.com/muster/muster/shared/muster
            - github.com/muster/muster/functions
            - github.com/muster/muster/cmd/muster
            - github.com/muster/muster/internal/startup
          deny:
            - {pkg: github.com/muster/muster, desc: a runtime goes through shared/muster}
        core:
          files: ["**/shared/internal/**", "**/shared/muster/**", "!**/awstest/*.go", "!**/sourcetest/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/functions, desc: the core knows no runtime}
            - {pkg: github.com/muster/muster/infra, desc: only tests use the lab}
        panics:
          files: ["**/shared/internal/providers/**", "**/shared/internal/fleet/*.go", "!$test"]
          deny:
            - {pkg: golang.org/x/sync/errgroup, desc: "a panic in it would end the process, so use contain.Group"}
        dispatch:
          files:
            - "**/shared/internal/dispatch/**"
            - "**/shared/internal/sweep/*.go"
            - "**/shared/internal/operate/*.go"
            - "**/shared/internal/worker/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/muster/muster/shared/internal/providers, desc: dispatch knows no provider}
            - {pkg: github.com/muster/muster/shared/muster, desc: the door is above dispatch}
        fleet:
          list-mode: lax
          files: ["**/shared/internal/fleet/*.go", "!$test"]
          allow:
            - github.com/muster/muster/shared/internal/contain$
            - github.com/muster/muster/shared/internal/engine$
            - github.com/muster/muster/shared/internal/hold$
            - github.com/muster/muster/shared/internal/ledger$
            - github.com/muster/muster/shared/internal/resource$
            - github.com/muster/muster/shared/internal/rules$
          deny:
            - {pkg: github.com/muster/muster/shared, desc: "fleet imports engine, hold, rules and the contracts"}
        find:
          list-mode: lax
          files: ["**/shared/internal/find/*.go", "!$test"]
          allow:
            - github.com/muster/muster/shared/internal/engine$
            - github.com/muster/muster/shared/internal/hold$
            - github.com/muster/muster/shared/internal/ledger$
            - github.com/muster/muster/shared/internal/resource$
            - github.com/muster/muster/shared/internal/rules
          deny:
            - {pkg: github.com/muster/muster/shared, desc: "find imports engine, hold, rules and the contracts"}
        engine:
          list-mode: lax
          files: ["**/shared/internal/engine/*.go", "**/shared/internal/hold/*.go", "!$test"]
          allow:
            - github.com/muster/muster/shared/internal/ledger$
            - github.com/muster/muster/shared/internal/resource$
          deny:
            - {pkg: github.com/muster/muster/shared, desc: the engine imports only the contracts}
            - {pkg: github.com/aws, desc: the engine names no cloud}
            - {pkg: github.com/hashicorp, desc: the engine names no cloud}
            - {pkg: google.golang.org, desc: the engine names no cloud}
            - {pkg: k8s.io, desc: the engine names no cloud}
        rules:
          list-mode: lax
          files: ["**/shared/internal/rules/**", "!$test"]
          allow:
            - github.com/muster/muster/shared/internal/resource$
            - github.com/muster/muster/shared/internal/rules
          deny:
            - {pkg: github.com/muster/muster/shared, desc: rules imports only resource}
        providers:
          list-mode: lax
          files: ["**/shared/internal/providers/**", "!**/awstest/*.go", "!$test"]
          allow:
            - github.com/muster/muster/shared/internal/awsconfig$
            - github.com/muster/muster/shared/internal/contain$
            - github.com/muster/muster/shared/internal/headroom$
            - github.com/muster/muster/shared/internal/providers/
            - github.com/muster/muster/shared/internal/kubeclient$
            - github.com/muster/muster/shared/internal/lazy$
            - github.com/muster/muster/shared/internal/resource$
          deny:
            - {pkg: github.com/muster/muster/shared, desc: a provider imports only resource}
        contracts:
          files: ["**/shared/internal/resource/*.go", "**/shared/internal/ledger/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/shared, desc: a contract imports nothing of the core}
