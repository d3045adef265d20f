package egress

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"
)

const (
	// Snapshots keep trusting the authority that they were given, so it is long-lived.
	authorityYears           = 30
	certificateLifetime      = 7 * 24 * time.Hour
	certificateCacheLifetime = time.Hour
	clockTolerance           = 24 * time.Hour
)

// AuthorityPEM returns the certificate of org's CA, for its guests to trust.
// The CA is made on first use.
func (s *Service) AuthorityPEM(ctx context.Context, org string) ([]byte, error) {
	authority, err := s.authority(ctx, org)
	if err != nil {
		return nil, err
	}
	return certificatePEM(authority.Leaf.Raw), nil
}

func (s *Service) authority(ctx context.Context, org string) (*tls.Certificate, error) {
	authority, err := s.authorities.get(ctx, org, func(ctx context.Context) (*tls.Certificate, error) {
		if s.config.Authority == nil {
			return nil, errors.New("no store is configured")
		}
		stored, err := s.config.Authority.Authority(ctx, org, func() (string, error) { return generateAuthority(org) })
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair([]byte(stored), []byte(stored))
		return &pair, err
	})
	if err != nil {
		return nil, fmt.Errorf("certificate authority of %s: %w", org, err)
	}
	return authority, nil
}

// generateAuthority returns a new CA's certificate and key, as PEM.
func generateAuthority(org string) (string, error) {
	authority, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Sandbar egress CA", Organization: []string{org}},
		NotAfter:              time.Now().AddDate(authorityYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
	if err != nil {
		return "", err
	}
	key, err := x509.MarshalPKCS8PrivateKey(authority.PrivateKey)
	if err != nil {
		return "", fmt.Errorf("encode key: %w", err)
	}
	return string(certificatePEM(authority.Certificate[0])) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), nil
}

// certificate returns one for host that org's guests trust.
func (s *Service) certificate(ctx context.Context, org, host string) (*tls.Certificate, error) {
	return s.certificates.get(ctx, orgKey{org, host}, func(ctx context.Context) (*tls.Certificate, error) {
		authority, err := s.authority(ctx, org)
		if err != nil {
			return nil, err
		}
		return issue(&x509.Certificate{
			Subject:               pkix.Name{CommonName: "Sandbar egress"},
			DNSNames:              []string{host},
			NotAfter:              time.Now().Add(certificateLifetime),
			KeyUsage:              x509.KeyUsageDigitalSignature,
			ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			BasicConstraintsValid: true,
		}, authority)
	})
}

// issue makes a key and its certificate, self-signed if issuer is nil.
func issue(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate key: %w", err)
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-clockTolerance)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign certificate: %w", err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
