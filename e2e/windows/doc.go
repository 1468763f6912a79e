// Package windows tests the built program on Windows, or under wine.
package windows
