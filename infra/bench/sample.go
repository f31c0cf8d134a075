package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster/muster/infra/lab"
)

// sample is one run of one side.
type sample struct {
	took, cpu time.Duration
	// bytes is a process's peak resident memory, or what a function allocated.
	bytes int64
}

func (s sample) ms() float64 { return s.took.Seconds() * 1000 }

func (s sample) cpuMS() float64 { return s.cpu.Seconds() * 1000 }

func (s sample) mib() float64 { return float64(s.bytes) / (1 << 20) }

func (s sample) String() string { return fmt.Sprintf("%.1f ms, %.1f MiB", s.ms(), s.mib()) }

// side is one of the things that a ratio compares.
type side func(context.Context) (sample, error)

// takeTurns returns the median of each side's samples.
func takeTurns(ctx context.Context, rounds int, sides ...side) (medians []sample, _ error) {
	samples, err := sampleInTurns(ctx, rounds, sides...)
	for _, all := range samples {
		medians = append(medians, median(all))
	}
	return medians, err
}

// sampleInTurns runs each side once to warm up and then so many times. The order turns each round, so that neither a
// slow moment nor a server that fills up favours a side.
func sampleInTurns(ctx context.Context, rounds int, sides ...side) ([][]sample, error) {
	samples := make([][]sample, len(sides))
	for round := range 1 + rounds {
		for turn := range sides {
			i := (round + turn) % len(sides)
			s, err := sides[i](ctx)
			if err != nil {
				return nil, err
			}
			if round > 0 {
				samples[i] = append(samples[i], s)
			}
		}
	}
	return samples, nil
}

// meanOf returns a side that runs so many times for one sample, which has the mean times and the highest peak.
func meanOf(runs int, one side) side {
	return func(ctx context.Context) (mean sample, _ error) {
		for range runs {
			s, err := one(ctx)
			if err != nil {
				return mean, err
			}
			mean.took += s.took / time.Duration(runs)
			mean.cpu += s.cpu / time.Duration(runs)
			mean.bytes = max(mean.bytes, s.bytes)
		}
		return mean, nil
	}
}

// medianRatio compares two sides' times round by round, since the machine's own speed drifts during a run.
func medianRatio(over, under []sample) float64 {
	return middle(len(over), func(round int) float64 { return over[round].ms() / under[round].ms() })
}

func median(all []sample) sample {
	return sample{
		took:  middle(len(all), func(i int) time.Duration { return all[i].took }),
		cpu:   middle(len(all), func(i int) time.Duration { return all[i].cpu }),
		bytes: middle(len(all), func(i int) int64 { return all[i].bytes }),
	}
}

func middle[T cmp.Ordered](count int, value func(int) T) T {
	values := make([]T, count)
	for i := range values {
		values[i] = value(i)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func timed(work func() error) (sample, error) {
	began := time.Now()
	err := work()
	return sample{took: time.Since(began)}, err
}

// exited is a program that has run.
type exited struct {
	sample
	began  time.Time
	status int
	output string
}

// measure runs a program in the lab's environment, with the settings added.
func (b *bench) measure(ctx context.Context, settings []string, command ...string) (exited, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(b.bin, "bench", "measure"), command...)
	var output bytes.Buffer
	cmd.Env, cmd.Stderr = lab.Env(settings...), &output
	figures, err := cmd.Output()
	if err != nil {
		return exited{}, fmt.Errorf("%s: %w\n%s", command[0], err, &output)
	}
	e := exited{output: output.String()}
	var began int64
	_, err = fmt.Sscan(string(figures), &began, &e.took, &e.cpu, &e.bytes, &e.status)
	e.began = time.Unix(0, began)
	return e, err
}

// succeed is measure for a program that must end with status 0.
func (b *bench) succeed(ctx context.Context, settings []string, command ...string) (sample, error) {
	e, err := b.measure(ctx, settings, command...)
	if err == nil && e.status != 0 {
		err = fmt.Errorf("%s ended with status %d:\n%.4000s", command[0], e.status, e.output)
	}
	return e.sample, err
}

// write puts a file into a new folder, so that each rules file has a ledger of its own.
func (b *bench) write(name, text string) (path string, err error) {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, name)
	return path, os.WriteFile(path, []byte(text), 0o600)
}
