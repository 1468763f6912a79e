// Package awake keeps an idle Windows PC from going to sleep while there is work. Windows takes only the keyboard and
// the mouse for activity, not the drive or the processor. The screen may still turn off, and the user can still put the
// PC to sleep. On other systems the package does nothing.
package awake

import "sync"

// Hold keeps the PC awake until release is called. Holds may overlap, and any goroutine may release one, once or more.
func Hold() (release func()) { return holds.add() }

var holds = counter{forbidSleep: forbidSleep}

// counter forbids sleep from the first of its holds until the last is released.
type counter struct {
	forbidSleep func() (allow func())

	mutex sync.Mutex
	count int
	allow func()
}

func (c *counter) add() (release func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.count == 0 {
		c.allow = c.forbidSleep()
	}
	c.count++
	return sync.OnceFunc(c.remove)
}

func (c *counter) remove() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.count--
	if c.count == 0 {
		c.allow()
	}
}
