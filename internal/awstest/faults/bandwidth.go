package faults

import (
	"context"
	"net/http"
	"sync"

	"golang.org/x/time/rate"
)

// copySize is the most of a reply that the proxy moves at once. It is large so
// that a download takes few system calls and few timers.
const copySize = 256 << 10

// Bandwidth lets each component receive so many bytes a second, over all its
// connections together. What it sends is not limited.
func Bandwidth(bytesPerSecond int) Fault {
	var buckets sync.Map // of *rate.Limiter, by component
	return Fault{name: "bandwidth", serve: func(x *exchange, w http.ResponseWriter, next func(http.ResponseWriter)) {
		bucket, _ := buckets.LoadOrStore(x.call.Component, rate.NewLimiter(rate.Limit(bytesPerSecond), copySize))
		next(&pacedReply{w, x.request.Context(), bucket.(*rate.Limiter)})
	}}
}

// pacedReply takes a token from bucket for each byte.
type pacedReply struct {
	http.ResponseWriter
	ctx    context.Context
	bucket *rate.Limiter
}

func (p *pacedReply) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		count := min(len(data)-written, copySize)
		if err = p.bucket.WaitN(p.ctx, count); err == nil {
			count, err = p.ResponseWriter.Write(data[written:][:count])
			written += count
		}
	}
	return written, err
}

func (p *pacedReply) Unwrap() http.ResponseWriter { return p.ResponseWriter }

// copyBuffers is an httputil.BufferPool.
type copyBuffers struct{ pool sync.Pool }

func (c *copyBuffers) Get() []byte {
	if buffer, ok := c.pool.Get().(*[copySize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copySize)
}

func (c *copyBuffers) Put(buffer []byte) { c.pool.Put((*[copySize]byte)(buffer)) }
