package main

import (
	"context"
	_ "embed"
	"net"
	"path/filepath"

	"github.com/muster/muster/infra/lab"
)

//go:embed join.yml
var playbook string

const (
	processRounds = 7
	// quickRuns is how often a quick side runs in each round. One run sees only a moment of the machine's speed, where
	// Ansible's seconds see its average.
	quickRuns = 8
)

// wholeProcess times one join from the start of a process to its end.
func (b *bench) wholeProcess(ctx context.Context) error {
	heading("One join as a whole process, on moto and Consul")
	return onStage(ctx, (2*quickRuns+1)*(1+processRounds), func(s *stage) error {
		rules, err := b.write("muster.yaml", fleetRules)
		if err != nil {
			return err
		}
		ansible, err := b.ansible(ctx, s)
		if err != nil {
			return err
		}
		withEvent := func(command func(file string) []string) side {
			return meanOf(quickRuns, s.viaHook(func(ctx context.Context, event []byte) (sample, error) {
				file, err := b.write("event.json", string(event))
				if err != nil {
					return sample{}, err
				}
				return b.succeed(ctx, s.env(), command(file)...)
			}))
		}
		got, err := takeTurns(ctx, processRounds,
			withEvent(func(file string) []string {
				return []string{filepath.Join(b.bin, "muster"), "apply", "-f", rules, file}
			}),
			withEvent(func(file string) []string {
				return []string{filepath.Join(b.bin, "bench", "bare"), file, s.targetGroup}
			}),
			ansible)
		if err != nil {
			return err
		}
		figure("muster apply", "%s, %.1f ms of its own processor time", got[0], got[0].cpuMS())
		figure("bare SDK calls, with no checks", "%s", got[1])
		figure("Ansible", "%s", got[2])
		figure("bare SDK calls' speed over Ansible's", "%.3gx", got[2].ms()/got[1].ms())
		b.atLeast("muster's speed over Ansible's", got[2].ms()/got[0].ms(), 50, "x")
		b.atMost("muster's peak memory", got[0].mib(), 50, " MiB")
		return nil
	})
}

func (b *bench) ansible(ctx context.Context, s *stage) (side, error) {
	program, err := lab.ToolPath(ctx, "ansible-playbook")
	if err != nil {
		return nil, err
	}
	file, err := b.write("join.yml", playbook)
	if err != nil {
		return nil, err
	}
	_, port, err := net.SplitHostPort(s.consul.Addr)
	home := filepath.Dir(file)
	env := s.env("ANSIBLE_HOME="+home, "ANSIBLE_REMOTE_TEMP="+home,
		"ANSIBLE_PYTHON_INTERPRETER="+filepath.Join(filepath.Dir(program), "python"), "LC_ALL=C.UTF-8")
	return func(ctx context.Context) (sample, error) {
		id, _ := s.launch()
		return b.succeed(ctx, env, program, file, "-e", "instance_id="+id, "-e", "consul_port="+port)
	}, err
}
