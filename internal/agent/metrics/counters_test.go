package metrics

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPortThatHangsCostsOneWaitAndOneThread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan struct{})
		var hanging atomic.Int64
		r := &counterReader{source: func(_, hca string, _ int) map[string]uint64 {
			if hca == "stuck" {
				hanging.Add(1)
				<-answer
			}
			return map[string]uint64{"symbol_error": 1}
		}}
		start := time.Now()
		for range 5 {
			if got := r.read("", "stuck", 1); got != nil {
				t.Errorf("the port that hangs has %v", got)
			}
			if got := r.read("", "well", 1); len(got) != 1 {
				t.Errorf("the other port has %v", got)
			}
		}
		if time.Since(start) != counterTimeout || hanging.Load() != 1 {
			t.Errorf("five scrapes took %s, and left %d reads hanging", time.Since(start), hanging.Load())
		}
		close(answer)
		synctest.Wait()
		if got := r.read("", "stuck", 1); len(got) != 1 {
			t.Errorf("once it answers again, the port has %v", got)
		}
	})
}
