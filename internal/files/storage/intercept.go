package storage

import "sync"

// Interceptor runs before each system call that reads, and may delay it or fail it. It is how tests inject faults.
type Interceptor func(offset int64, size int, access Access) error

var interceptors sync.Map

// Intercept applies an interceptor to the files that are opened by path, until stop is called.
func Intercept(path string, interceptor Interceptor) (stop func()) {
	interceptors.Store(path, interceptor)
	return func() { interceptors.Delete(path) }
}

func interceptorOf(path string) Interceptor {
	found, _ := interceptors.Load(path)
	interceptor, _ := found.(Interceptor)
	return interceptor
}
