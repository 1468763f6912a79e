package engine

// task is work that another goroutine does for the loop, one piece at a time.
type task[T any] struct {
	results chan outcome[T] // nil unless it is running
}

type outcome[T any] struct {
	value T
	err   error
}

// start calls wake once poll has a result.
func (t *task[T]) start(wake func(), work func() (T, error)) {
	results := make(chan outcome[T], 1)
	t.results = results
	go func() {
		value, err := work()
		results <- outcome[T]{value, err}
		wake()
	}()
}

// running is true from start until the result has been taken.
func (t *task[T]) running() bool { return t.results != nil }

// poll takes the result, if there is one.
func (t *task[T]) poll() (result outcome[T], ended bool) {
	if len(t.results) == 0 {
		return result, false
	}
	return t.wait(), true
}

// wait takes the result, unless nothing is running.
func (t *task[T]) wait() (result outcome[T]) {
	if t.running() {
		result = <-t.results
		t.results = nil
	}
	return result
}
