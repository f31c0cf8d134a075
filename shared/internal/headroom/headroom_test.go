package headroom

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
)

func percent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestThePercentOfTheStartEndsWithTheFirstCollection(t *testing.T) {
	for range 1000 {
		if runtime.GC(); percent() != startPercent {
			return
		}
	}
	t.Errorf("the percent is still %d", percent())
}

func TestAProgramKeepsItsOwnPercent(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(30))
	if restorePercent(100); percent() != 30 {
		t.Errorf("the percent is %d; want 30", percent())
	}
}
