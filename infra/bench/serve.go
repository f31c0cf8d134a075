package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/infra/lab"
)

const (
	senders = 64
	// stallTime is how long no event may finish before a server counts as stopped.
	stallTime = 30 * time.Second
)

// server is a running muster serve.
type server struct {
	ctx    context.Context
	url    string
	client *http.Client
	// done counts the events that were sent and have succeeded, and refusals the replies with status 503.
	done, refusals atomic.Int64
	// swept is closed once the server's first sweep has finished.
	swept chan struct{}
}

// serve runs muster serve while work lasts, and returns the processor time that it took from its start to its end.
func (b *bench) serve(ctx context.Context, rules string, env []string, work func(*server) error) (time.Duration, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	cmd := exec.CommandContext(running, filepath.Join(b.bin, "muster"), "serve", "-f", rules, "--listen", "127.0.0.1:0")
	cmd.Env = lab.Env(env...)
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 0, err
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: senders}}
	s := &server{ctx: ctx, client: client, swept: make(chan struct{})}
	addresses := make(chan string, 1)
	go s.readLog(log, addresses)
	err = errors.New("muster serve did not start")
	if address, started := <-addresses; started {
		s.url = "http://" + address + "/events"
		err = work(s)
	}
	stop()
	_ = cmd.Wait() // it is killed
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), err
}

func (s *server) readLog(log io.Reader, address chan<- string) {
	defer close(address)
	noteSweep := sync.OnceFunc(func() { close(s.swept) })
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var line struct {
			Msg, Address, Outcome, Source string
			Changed                       bool
		}
		_ = json.Unmarshal(lines.Bytes(), &line) // any other line tells nothing
		switch {
		case line.Msg == "listening":
			address <- line.Address
		case line.Msg == "sweep finished":
			noteSweep()
		case line.Msg == "event finished" && line.Outcome == "done" && line.Changed && line.Source != "muster":
			s.done.Add(1)
		}
	}
}

var releases atomic.Int64

// newRelease returns an event that no server has seen.
func newRelease() []byte {
	return fmt.Appendf(nil, `{"specversion":"1.0","id":"%d","source":"bench","type":"release"}`, releases.Add(1))
}

// send posts so many events, some at once, and each again after a 503.
func (s *server) send(count, atOnce int, event func() []byte) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for range count {
		body := event()
		group.Go(func() error {
			for ; s.ctx.Err() == nil; time.Sleep(5 * time.Second) {
				reply, err := s.client.Post(s.url, "application/json", bytes.NewReader(body))
				if err != nil {
					return err
				}
				text, err := io.ReadAll(reply.Body)
				if err = errors.Join(err, reply.Body.Close()); err != nil || reply.StatusCode < http.StatusMultipleChoices {
					return err
				}
				if s.refusals.Add(1); reply.StatusCode != http.StatusServiceUnavailable {
					return fmt.Errorf("an event was answered with %s: %s", reply.Status, text)
				}
			}
			return s.ctx.Err()
		})
	}
	return group.Wait()
}

// finish sends events, and waits until all have succeeded.
func (s *server) finish(count, atOnce int, event func() []byte) error {
	want := s.done.Load() + int64(count)
	if err := s.send(count, atOnce, event); err != nil {
		return err
	}
	for last, moved := s.done.Load(), time.Now(); last < want; time.Sleep(50 * time.Millisecond) {
		if done := s.done.Load(); done > last {
			last, moved = done, time.Now()
		} else if time.Since(moved) > stallTime {
			return fmt.Errorf("no event finished for %s, with %d to go", stallTime, want-last)
		}
	}
	return nil
}
