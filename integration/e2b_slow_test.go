//go:build slow

package integration

import "testing"

// TestE2BEnvironments has the builds that would make `make test` too long.
func TestE2BEnvironments(t *testing.T) {
	stack := bootedStack(t)
	dir := debianContext(t, stack, "systemd")
	writeTree(t, dir, map[string]string{"Dockerfile": `FROM base
USER root
COPY unpacked/usr /usr
RUN ldconfig && mkdir -p /opt/kit/bin && ln -s /bin/echo /opt/kit/bin/say
ENV PATH=/opt/kit/bin:$PATH
USER user
`})
	templateCLI(t, stack, "build", "kit", dir)
	newSDKs(t, stack, "E2B_API_KEY="+stack.Key).pytest(t, "python", "e2b/python/environments.py")
}
