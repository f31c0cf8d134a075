package startup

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

func TestTheUsualPercentIsBackAfterTheFirstCollection(t *testing.T) {
	const usual = 70
	defer debug.SetGCPercent(debug.SetGCPercent(usual))
	runtime.GC()
	if PutOffCollection(); percent() <= usual {
		t.Fatalf("the percent at the start is %d", percent())
	}
	for range 1000 { // the cleanup runs a moment after the collection
		if runtime.GC(); percent() == usual {
			return
		}
	}
	t.Errorf("the percent is still %d", percent())
}
