package kubenode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/shared/internal/contain"
	"github.com/muster/muster/shared/internal/resource"
)

// The memo of a drain.
const (
	// memoRounds counts the rounds of evictions, memoFirst is when the first began, and memoLast when the last ended.
	memoRounds = "rounds"
	memoFirst  = "first"
	memoLast   = "last"
	// memoBlocked says which pods the last round could not evict, and why.
	memoBlocked = "blocked"
)

const (
	// evictionPause is kubectl's pause after a refused eviction.
	evictionPause   = 5 * time.Second
	evictionsAtOnce = 8
	// blockedShown is how many blocked pods a reason names.
	blockedShown = 3
	cordonTaint  = "node.kubernetes.io/unschedulable"
)

func forgetDrain(memo resource.Memo) {
	for _, key := range []string{memoRounds, memoFirst, memoLast, memoBlocked} {
		delete(memo, key)
	}
}

// pod is the little that is read of a Pod.
type pod struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Tolerations []toleration `json:"tolerations"`
	} `json:"spec"`
	Status struct {
		Phase string `json:"phase"`
	} `json:"status"`
}

type toleration struct {
	Key    string `json:"key"`
	Effect string `json:"effect"`
}

func (p pod) String() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

// stays reports whether the drain leaves the pod alone. since is when its evictions began, or the zero time.
func (p pod) stays(since time.Time) bool {
	_, mirror := p.Metadata.Annotations["kubernetes.io/config.mirror"]
	controller := metav1.GetControllerOfNoCopy(&p.Metadata)
	// The scheduler puts such a pod back on the cordoned node, so evicting its successors would never end.
	cameBack := !since.IsZero() && !p.Metadata.CreationTimestamp.Time.Before(since) &&
		slices.ContainsFunc(p.Spec.Tolerations, func(t toleration) bool {
			return cmp.Or(t.Key, cordonTaint) == cordonTaint && cmp.Or(t.Effect, "NoSchedule") == "NoSchedule"
		})
	return mirror || cameBack || controller != nil && controller.Kind == "DaemonSet" ||
		p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed"
}

func (m member) leaving(ctx context.Context, memo resource.Memo) (resource.Observation, error) {
	if !m.Spec.Unschedulable {
		return m.observation(resource.Ready, "", m.cordon("cordon", true)), nil
	}
	all, err := listAll[pod](ctx, m.cluster, pods, "spec.nodeName="+m.Metadata.Name)
	if err != nil {
		return resource.Observation{}, err
	}
	first, _ := time.Parse(time.RFC3339, memo[memoFirst]) // the zero time before the first round
	left := slices.DeleteFunc(all, func(p pod) bool { return p.stays(first) })
	standing := slices.DeleteFunc(slices.Clone(left), func(p pod) bool { return p.Metadata.DeletionTimestamp != nil })
	rounds, _ := strconv.Atoi(memo[memoRounds])
	switch {
	// Without its kubelet no pod ever finishes stopping. One round lets their controllers replace them.
	case len(left) == 0, m.hostGone && (rounds > 0 || len(standing) == 0):
		return resource.Observation{Status: resource.Absent, Plan: plan()}, nil
	case len(standing) == 0:
		return m.observation(resource.Leaving, fmt.Sprintf("pod %s%s still stopping", left[0], andMore(len(left)-1))), nil
	}
	evict := resource.Step{
		Name:     fmt.Sprintf("evict pods (round %d)", rounds+1),
		Remember: resource.Memo{memoFirst: cmp.Or(memo[memoFirst], m.env.Now().Format(time.RFC3339))},
		Run: func(ctx context.Context, _ string, memo resource.Memo) error {
			blocked, err := m.evictAll(ctx, standing)
			if err == nil {
				memo[memoRounds], memo[memoBlocked] = strconv.Itoa(rounds+1), blocked
				memo[memoLast] = m.env.Now().Format(time.RFC3339Nano)
			}
			return err
		},
	}
	if last, err := time.Parse(time.RFC3339Nano, memo[memoLast]); err == nil {
		evict.After = last.Add(evictionPause)
	}
	reason := cmp.Or(memo[memoBlocked], fmt.Sprintf("pod %s%s still to be evicted", standing[0], andMore(len(standing)-1)))
	return m.observation(resource.Leaving, reason, evict), nil
}

func andMore(n int) string {
	if n == 0 {
		return " is"
	}
	return fmt.Sprintf(" and %d more are", n)
}

// evictAll asks once for each pod, so a pod that is blocked holds up no other. It returns what blocks them, or "".
func (m member) evictAll(ctx context.Context, all []pod) (blocked string, err error) {
	refusals := make([]string, len(all))
	group := contain.NewGroup(evictionsAtOnce)
	for i, p := range all {
		group.Go(func() (err error) {
			refusals[i], err = m.evict(ctx, p)
			return err
		})
	}
	err = group.Wait()
	refusals = slices.DeleteFunc(refusals, func(refusal string) bool { return refusal == "" })
	if more := len(refusals) - blockedShown; more > 0 {
		refusals = append(refusals[:blockedShown], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(refusals, "; "), err
}

// evict returns the cluster's reason for not letting the pod go yet, or "".
func (m member) evict(ctx context.Context, p pod) (refusal string, err error) {
	err = m.cluster.Send(ctx, http.MethodPost, pods.At(p.Metadata.Namespace, p.Metadata.Name), "eviction", resource.Fields{
		"apiVersion": "policy/v1", "kind": "Eviction",
		"metadata": resource.Fields{"namespace": p.Metadata.Namespace, "name": p.Metadata.Name},
		// A StatefulSet's next pod has the same name, and runs elsewhere.
		"deleteOptions": metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &p.Metadata.UID}},
	})
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err), resource.IsMissing(err):
		return "", nil // the next read shows whether it is still there
	case !answered, apierrors.IsUnauthorized(err), strings.Contains(err.Error(), `cannot create resource "pods/eviction"`):
		return "", fmt.Errorf("pod %s: %w", p, err)
	}
	// A budget says no with a 429, several budgets with a 500, and an admission webhook as it likes.
	why := status.ErrStatus.Message
	if cause, ok := apierrors.StatusCause(err, "DisruptionBudget"); ok {
		why = cause.Message
	}
	return fmt.Sprintf("pod %s cannot be evicted yet: %s", p, strings.TrimSuffix(why, ".")), nil
}
