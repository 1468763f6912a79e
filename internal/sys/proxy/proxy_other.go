//go:build !windows

package proxy

import "net/url"

func systemSetting(*url.URL) setting { return setting{} }
