package hostboot

import (
	"maps"
	"net"
	"slices"
	"strconv"
)

// Instance is what a host learns of itself from the metadata service.
type Instance struct {
	ID        string
	PrivateIP string
}

// HostEnv returns hostd's settings on that instance, as "KEY=value".
func (r Release) HostEnv(instance Instance) []string {
	env := map[string]string{}
	maps.Copy(env, r.Env)
	env["SANDBAR_INSTANCE_ID"] = instance.ID
	env["SANDBAR_HOST_LISTEN"] = net.JoinHostPort(instance.PrivateIP, strconv.Itoa(Port))
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		environ = append(environ, name+"="+env[name])
	}
	return environ
}
