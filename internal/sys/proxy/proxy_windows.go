package proxy

import (
	"net/url"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	winHTTP        = windows.NewLazySystemDLL("winhttp.dll")
	getUserConfig  = winHTTP.NewProc("WinHttpGetIEProxyConfigForCurrentUser")
	openSession    = winHTTP.NewProc("WinHttpOpen")
	closeSession   = winHTTP.NewProc("WinHttpCloseHandle")
	getProxyForURL = winHTTP.NewProc("WinHttpGetProxyForUrl")
	globalFree     = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalFree")
)

// From winhttp.h.
const (
	accessNoProxy    = 1
	autoDetect       = 1
	autoConfigURL    = 2
	detectDHCPAndDNS = 3
)

// userConfig is WINHTTP_CURRENT_USER_IE_PROXY_CONFIG.
type userConfig struct {
	detect                  int32
	script, proxies, bypass *uint16
}

// scriptOptions is WINHTTP_AUTOPROXY_OPTIONS.
type scriptOptions struct {
	flags, detectFlags uint32
	script             *uint16
	_                  uintptr
	_                  uint32
	logOnIfChallenged  int32
}

// proxyInfo is WINHTTP_PROXY_INFO.
type proxyInfo struct {
	_               uint32
	proxies, bypass *uint16
}

// systemSetting follows Windows' own order: a setup script, detected or named, and failing that the manual proxy.
func systemSetting(address *url.URL) setting {
	var config userConfig
	if getUserConfig.Find() != nil {
		return setting{}
	}
	if ok, _, _ := getUserConfig.Call(uintptr(unsafe.Pointer(&config))); ok == 0 {
		return setting{}
	}
	manual := setting{take(config.proxies), take(config.bypass)}
	if s, ok := runScript(address, config.detect != 0, take(config.script)); ok {
		return s
	}
	return manual
}

func runScript(address *url.URL, detect bool, script string) (s setting, ok bool) {
	options := scriptOptions{logOnIfChallenged: 1}
	if detect {
		options.flags |= autoDetect
		options.detectFlags = detectDHCPAndDNS
	}
	if script != "" {
		options.flags |= autoConfigURL
		options.script, _ = windows.UTF16PtrFromString(script)
	}
	target, err := windows.UTF16PtrFromString(address.String())
	if options.flags == 0 || err != nil {
		return setting{}, false
	}
	session, _, _ := openSession.Call(0, accessNoProxy, 0, 0, 0)
	if session == 0 {
		return setting{}, false
	}
	defer func() { _, _, _ = closeSession.Call(session) }()
	var info proxyInfo
	found, _, _ := getProxyForURL.Call(
		session, uintptr(unsafe.Pointer(target)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&info)))
	return setting{take(info.proxies), take(info.bypass)}, found != 0
}

// take copies a string that WinHTTP allocated, and frees it.
func take(text *uint16) string {
	if text == nil {
		return ""
	}
	copied := windows.UTF16PtrToString(text)
	_, _, _ = globalFree.Call(uintptr(unsafe.Pointer(text)))
	return copied
}
