package web

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/muster/muster/infra/lab/awsseed"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/resource/kindtest"
)

const hookURL = "https://ops.test/services/T0/very-secret-path"

// world is a deployment whose every request reaches one handler in this process.
type world struct {
	*kindtest.Harness
	t       *testing.T
	probe   *wire.Probe
	network *wire.Network
	log     bytes.Buffer
	aws     aws.Config
	// answer is the server's behaviour on its nth request, from 1.
	answer func(w http.ResponseWriter, r *http.Request, n int)

	mu   sync.Mutex
	seen []request
}

type request struct {
	*http.Request
	body string
	at   time.Time
}

func inWorld(t *testing.T, name string, test func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		t.Setenv("HOOK", hookURL)
		t.Setenv("TOKEN", "token-of-the-test")
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, network: wire.NewNetwork(), answer: func(http.ResponseWriter, *http.Request, int) {}}
			w.probe = wire.NewProbe(w, func(*http.Request) wire.Call { return wire.Call{Write: true} },
				func(w http.ResponseWriter, _ *http.Request, _ wire.Failure) { w.WriteHeader(http.StatusForbidden) })
			w.network.Handle("ops.test", w.probe)
			w.aws = awsseed.Config("")
			load := func() (aws.Config, error) { return w.aws, nil }
			w.Harness = &kindtest.Harness{
				T: t, Transport: w.network.Wrap, Log: slog.New(slog.NewTextHandler(&w.log, nil)),
				Providers: func(env resource.Env) []resource.Provider { return []resource.Provider{New(env, load)} },
			}
			test(t, w)
		})
	})
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.mu.Lock()
	w.seen = append(w.seen, request{r, string(body), time.Now()})
	n := len(w.seen)
	w.mu.Unlock()
	w.answer(out, r, n)
}

func (w *world) apply(items, data string) kindtest.Result {
	w.t.Helper()
	return w.Start(kindtest.Rule(items)).Apply(kindtest.Event(data))
}

func (w *world) wantHidden(result kindtest.Result, secrets ...string) {
	w.t.Helper()
	all := w.LedgerText() + w.log.String() + kindtest.Show(result)
	for _, secret := range secrets {
		if strings.Contains(all, secret) {
			w.t.Errorf("%q is in the ledger, the log or the result:\n%s", secret, all)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestConformance(t *testing.T) {
	for name, item := range map[string]string{
		"http":  "- http: {url: https://ops.test/flush}",
		"slack": "- slack: {webhook: env:HOOK, text: hello}",
	} {
		inWorld(t, name, func(t *testing.T, w *world) {
			kindtest.StepSuite{
				Harness: w.Harness, Item: item, Calls: w.probe.Total,
				Keys: func() (keys []string) {
					w.mu.Lock()
					defer w.mu.Unlock()
					for _, r := range w.seen {
						keys = append(keys, r.Header.Get("Idempotency-Key"))
					}
					return keys
				},
				LoseReply: func() { w.probe.LoseReply(wire.All, 1) },
				Refuse:    func() func() { return w.probe.Fail(wire.All, wire.Denied, wire.Always) },
			}.Run(t)
		})
	}
}

func TestAnswers(t *testing.T) {
	status := func(code int, header ...string) func(http.ResponseWriter, *http.Request) {
		return func(w http.ResponseWriter, _ *http.Request) {
			if len(header) > 0 {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(code)
			fmt.Fprint(w, "a private word")
		}
	}
	for name, c := range map[string]struct {
		first func(http.ResponseWriter, *http.Request)
		// failure is empty for an answer that is tried again.
		failure string
		pause   time.Duration
	}{
		"408":        {first: status(408)},
		"429":        {first: status(429, "Retry-After", "90"), pause: 90 * time.Second},
		"503":        {first: status(503)},
		"a hang":     {first: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		"404":        {first: status(404), failure: "404 Not Found"},
		"a redirect": {first: status(307, "Location", "https://ops.test/other"), failure: "follows no redirect"},
		"a large body": {
			first: func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxBody+1)) }, failure: "1 MiB",
		},
	} {
		inWorld(t, name, func(t *testing.T, w *world) {
			w.answer = func(out http.ResponseWriter, r *http.Request, n int) {
				if n == 1 {
					c.first(out, r)
				}
			}
			result := w.apply("- http: {url: env:HOOK}", "")
			w.wantHidden(result, "very-secret-path", "a private word")
			if c.failure != "" {
				kindtest.Is(t, result, dispatch.Failed, c.failure)
				equal(t, "calls", len(w.seen), 1)
				return
			}
			kindtest.Is(t, result, dispatch.Done)
			if len(w.seen) != 2 || w.seen[1].at.Sub(w.seen[0].at) < c.pause {
				t.Fatalf("want a second call after %s, got %v", c.pause, w.seen)
			}
			equal(t, "the second key", w.seen[1].Header.Get("Idempotency-Key"), w.seen[0].Header.Get("Idempotency-Key"))
		})
	}
}

func TestUntil(t *testing.T) {
	const item = `- http: {url: "https://ops.test/jobs", until: response.body.open == data.goal, wait_timeout: 1m}`
	inWorld(t, "asks until it holds", func(t *testing.T, w *world) {
		w.answer = func(out http.ResponseWriter, _ *http.Request, n int) {
			if n == 1 {
				http.Error(out, "starting", http.StatusBadGateway)
				return
			}
			fmt.Fprintf(out, `{"open": %d}`, 4-n)
		}
		kindtest.Is(t, w.apply(item, `{"goal": 0}`), dispatch.Done)
		equal(t, "calls", len(w.seen), 4)
		equal(t, "method", w.seen[0].Method, http.MethodGet)
	})
	inWorld(t, "names a misspelled key when it gives up", func(t *testing.T, w *world) {
		w.answer = func(out http.ResponseWriter, _ *http.Request, _ int) { fmt.Fprint(out, `{"opened": 0}`) }
		kindtest.Is(t, w.apply(item, `{"goal": 0}`), dispatch.Failed, "after 1m0s", "no such key: open")
		if len(w.seen) > 20 {
			t.Errorf("%d calls in a minute", len(w.seen))
		}
	})
}

func TestOutputs(t *testing.T) {
	const first = "- http: {url: https://ops.test/a, auth: {bearer: env:TOKEN}, headers: {X-Key: written-key}}\n  as: made\n"
	inWorld(t, "only what is read is stored", func(t *testing.T, w *world) {
		w.answer = func(out http.ResponseWriter, r *http.Request, _ int) {
			out.Header().Set("Set-Cookie", "a-session")
			out.Header().Set("Etag", "v7")
			fmt.Fprintf(out, `{"job": {"id": 12345678901234567, "password": "hunter2", "echo": %q}}`,
				r.Header.Get("Authorization"))
		}
		result := w.apply(first+`- http:
    url: https://ops.test/b/${{ outputs.made.body.job.id }}
    body: {tag: "${{ outputs.made.headers.etag }}", echo: "${{ outputs.made.body.job.echo }}"}`, "")
		kindtest.Is(t, result, dispatch.Done)
		equal(t, "token", w.seen[0].Header.Get("Authorization"), "Bearer token-of-the-test")
		equal(t, "path", w.seen[1].URL.Path, "/b/12345678901234567")
		equal(t, "body", w.seen[1].body, `{"echo":"Bearer (sensitive)","tag":"v7"}`)
		w.wantHidden(result, "hunter2", "a-session", "token-of-the-test", "written-key")
	})
	inWorld(t, "a secret that comes back escaped", func(t *testing.T, w *world) {
		w.answer = func(out http.ResponseWriter, _ *http.Request, _ int) {
			fmt.Fprint(out, `{"echo": "token\u002dof-the-test"}`)
		}
		result := w.apply(first+`- http: {url: https://ops.test/b, body: "${{ outputs.made.body.echo }}"}`, "")
		w.wantHidden(kindtest.Is(t, result, dispatch.Done), "token-of-the-test")
	})
	inWorld(t, "an event chooses no Host", func(t *testing.T, w *world) {
		result := w.apply(`- http: {url: https://ops.test/a, headers: {host: "${{ data.h }}"}}`, `{"h": "other.test"}`)
		kindtest.Is(t, result, dispatch.Failed, "Host chooses")
		equal(t, "calls", len(w.seen), 0)
	})
	inWorld(t, "too much to store", func(t *testing.T, w *world) {
		w.answer = func(out http.ResponseWriter, _ *http.Request, _ int) { fmt.Fprint(out, strings.Repeat("x", 20_000)) }
		result := w.apply(first+`- http: {url: https://ops.test/b, body: "${{ outputs.made.body }}"}`, "")
		kindtest.Is(t, result, dispatch.Failed, "it was done", "16 KiB")
		equal(t, "calls", len(w.seen), 1)
	})
}

func TestEventTextKeepsItsPlace(t *testing.T) {
	inWorld(t, "in a path and a query", func(t *testing.T, w *world) {
		w.apply(`- http: {url: "https://ops.test/a/${{ data.x }}/z?q=${{ data.x }}&r=1"}`, `{"x": "../b?c=d&e #f"}`)
		const escaped = "..%2Fb%3Fc%3Dd%26e%20%23f"
		equal(t, "URI", w.seen[0].URL.RequestURI(), "/a/"+escaped+"/z?q="+escaped+"&r=1")
	})
	inWorld(t, "as a whole segment", func(t *testing.T, w *world) {
		for _, data := range []string{`{"x": ".."}`, `{"x": ""}`} {
			kindtest.Is(t, w.apply(`- http: {url: "https://ops.test/a/${{ data.x }}"}`, data), dispatch.Failed,
				"somewhere else")
		}
		equal(t, "calls", len(w.seen), 0)
	})
	inWorld(t, "in a header", func(t *testing.T, w *world) {
		const item = `- http: {url: "https://ops.test/", headers: {A: "${{ data.x }}", B: env:TOKEN}}`
		kindtest.Is(t, w.apply(item, `{"x": "a\r\nC: d"}`), dispatch.Failed, "line break")
		w.apply(item, `{"x": "env:TOKEN"}`)
		equal(t, "the event's reference", w.seen[0].Header.Get("A"), "env:TOKEN")
		equal(t, "the file's reference", w.seen[0].Header.Get("B"), "token-of-the-test")
	})
	inWorld(t, "in Slack", func(t *testing.T, w *world) {
		w.apply(`- slack: {webhook: env:HOOK, text: "<!here> ${{ data.x }}"}`, `{"x": "<!channel> & co"}`)
		var sent struct{ Text string }
		if err := json.Unmarshal([]byte(w.seen[0].body), &sent); err != nil {
			t.Fatal(err)
		}
		equal(t, "text", sent.Text, "<!here> &lt;!channel&gt; &amp; co")
	})
}

func TestRefusedAtLoad(t *testing.T) {
	inWorld(t, "items", func(t *testing.T, w *world) {
		for fields, want := range map[string]string{
			`url: "${{ data.url }}"`:                                             "scheme and host",
			`url: "https://${{ data.team }}.ops.test/"`:                          "scheme and host",
			`url: "https://ops.test${{ data.path }}"`:                            "scheme and host",
			`url: "https:/${{ data.rest }}"`:                                     "scheme and host",
			`url: "ops.test/flush"`:                                              "not a URL",
			`url: "https://me:pw@ops.test/"`:                                     "secret reference",
			`url: "http://169.254.169.254/${{ data.x }}"`:                        "metadata address",
			`url: "https://ops.test/", headers: "${{ data.headers }}"`:           "",
			`url: "https://ops.test/", headers: {"${{ data.name }}": x}`:         "cannot read the event",
			`url: "https://ops.test/", until: data.ready`:                        "reads response",
			`url: "https://ops.test/", until: response.status == 200, body: x`:   "takes no body",
			`url: "https://ops.test/${{ response.status }}"`:                     "only in until",
			`url: "https://ops.test/${{ data.x }}", auth: {aws: s3}`:             "AWS's own hosts",
			`url: "https://evilamazonaws.com/", auth: {aws: s3}`:                 "AWS's own hosts",
			`url: "https://ops.test/", auth: {google: true}`:                     "only googleapis.com",
			`url: "https://ops.test/", auth: {bearer: env:A, standard: env:B}`:   "exactly one",
			`url: "https://ops.test/", auth: {bearer: the-token-pasted-by-hand}`: "reference",
		} {
			items := "- http: {" + fields + "}"
			if want == "" { // only the event shows what the keys are
				kindtest.Is(t, w.apply(items, `{"headers": {"Host": "other"}}`), dispatch.Failed, "cannot read the event")
			} else if err := w.Load(kindtest.Rule(items)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: want an error with %q, got %v", fields, want, err)
			}
		}
	})
}

func TestSignatures(t *testing.T) {
	const key = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
	t.Setenv("KEY", key)
	inWorld(t, "Standard Webhooks", func(t *testing.T, w *world) {
		w.apply(`- http: {url: "https://ops.test/", body: {a: 1}, auth: {standard: env:KEY}}`, "")
		verifier, err := webhooks.NewWebhook(key)
		if err == nil {
			err = verifier.Verify([]byte(w.seen[0].body), w.seen[0].Header)
		}
		equal(t, "verdict", err, nil)
	})
	inWorld(t, "SigV4", func(t *testing.T, w *world) {
		for host, scope := range map[string]string{
			"abc.execute-api.eu-west-1.amazonaws.com":     "/eu-west-1/svc/",
			"logs-us-east-2.s3.ap-south-1.amazonaws.com":  "/ap-south-1/svc/",
			"ec2.us-gov-west-1.amazonaws.com":             "/us-gov-west-1/svc/",
			"iam.amazonaws.com":                           "/us-east-1/svc/",
			"abcdef.lambda-url.eu-central-1.on.aws":       "/eu-central-1/svc/",
			"sqs.cn-northwest-1.amazonaws.com.cn":         "/cn-northwest-1/svc/",
			"abc.appsync-api.ca-central-1.amazonaws.com":  "/ca-central-1/svc/",
			"bucket.s3.dualstack.sa-east-1.amazonaws.com": "/sa-east-1/svc/",
		} {
			w.network.Handle(host, w)
			kindtest.Is(t, w.apply(`- http: {url: "https://`+host+`/", auth: {aws: svc}}`, ""), dispatch.Done)
			if got := w.seen[len(w.seen)-1].Header.Get("Authorization"); !strings.Contains(got, scope) {
				t.Errorf("%s: want the scope %s in %s", host, scope, got)
			}
		}
	})
	inWorld(t, "expired AWS credentials are waited out", func(t *testing.T, w *world) {
		renewed := time.Now().Add(10 * time.Second)
		w.aws.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "lab", SecretAccessKey: "lab", CanExpire: time.Now().Before(renewed)}, nil
		})
		w.network.Handle("iam.amazonaws.com", w)
		kindtest.Is(t, w.apply(`- http: {url: "https://iam.amazonaws.com/", auth: {aws: iam}}`, ""), dispatch.Done)
		equal(t, "calls", len(w.seen), 1)
		equal(t, "sent too soon", w.seen[0].at.Before(renewed), false)
	})
	inWorld(t, "a secret URL does not lead cloud credentials elsewhere", func(t *testing.T, w *world) {
		kindtest.Is(t, w.apply(`- http: {url: env:HOOK, auth: {aws: s3}}`, ""), dispatch.Failed, "AWS's own hosts")
		equal(t, "calls", len(w.seen), 0)
	})
}

func TestSlackNamesItsRefusal(t *testing.T) {
	inWorld(t, "archived", func(t *testing.T, w *world) {
		w.answer = func(out http.ResponseWriter, _ *http.Request, _ int) {
			out.WriteHeader(http.StatusGone)
			fmt.Fprint(out, "channel_is_archived")
		}
		result := w.apply("- slack: {webhook: env:HOOK, text: hello}", "")
		w.wantHidden(kindtest.Is(t, result, dispatch.Failed, "410", "channel_is_archived"), "very-secret-path")
	})
}
