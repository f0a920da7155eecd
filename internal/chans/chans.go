// Package chans looks at channels that signal by being closed.
package chans

// Closed reports, without waiting, whether signal has been closed. A nil one never is.
func Closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
