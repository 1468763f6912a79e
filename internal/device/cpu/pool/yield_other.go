//go:build !linux && !windows

package pool

import "runtime"

func yieldCore() { runtime.Gosched() }
