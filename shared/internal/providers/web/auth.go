package web

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	googleauth "cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/credentials/idtoken"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/muster/muster/shared/internal/lazy"
	"github.com/muster/muster/shared/internal/resource"
)

// googleAPIs is the value of auth.google that asks for an access token in place of an ID token.
const googleAPIs = "true"

type auth struct {
	Bearer      resource.Secret `json:"bearer"      doc:"A token for the Authorization header."`
	Standard    resource.Secret `json:"standard"    doc:"The key, such as whsec_..., that signs the request as Standard Webhooks does."`
	AWS         string          `json:"aws"         pattern:"^[a-z0-9.-]+$" doc:"The service to sign for with SigV4, such as execute-api. The host must be AWS's."`
	Google      resource.Text   `json:"google"      doc:"The audience of an ID token, or true for an access token. With true, the host must be one of Google's APIs."`
	Permissions []string        `json:"permissions" doc:"The step's permissions, which may be written here too."`
}

// Validate implements resource.Validator.
func (a *auth) Validate() []resource.Problem {
	ways := []string{string(a.Bearer), string(a.Standard), a.AWS, string(a.Google)}
	if len(slices.DeleteFunc(ways, func(way string) bool { return way == "" || way == "false" })) == 1 &&
		a.Google != "false" {
		return nil
	}
	return []resource.Problem{{Message: "set exactly one of bearer, standard, aws and google"}}
}

var awsDomains = []string{".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws", ".on.aws"}

// checkReach keeps the deployment's own cloud credentials from any host but that cloud's. Its error is permanent.
func (a *auth) checkReach(u *url.URL) error {
	within := func(domain string) bool {
		return u.Scheme == "https" && strings.HasSuffix(strings.ToLower(u.Hostname()), domain)
	}
	switch {
	case a == nil:
	case a.AWS != "" && !slices.ContainsFunc(awsDomains, within) && !isAWSEndpoint(u):
		return resource.Permanentf("auth.aws signs only for AWS's own hosts over https, and %s is not one", u.Host)
	case a.Google == googleAPIs && !within(".googleapis.com"):
		return resource.Permanentf("auth.google: true reaches only googleapis.com over https, not %s; "+
			"for a service of your own, give its audience", u.Host)
	}
	return nil
}

// isAWSEndpoint reports whether the URL is where the environment sends every call to AWS.
func isAWSEndpoint(u *url.URL) bool {
	endpoint, err := url.Parse(os.Getenv("AWS_ENDPOINT_URL"))
	return err == nil && endpoint.Scheme == u.Scheme && endpoint.Host == u.Host
}

// authorize adds the credentials to a request that is otherwise complete.
func (c *call) authorize(ctx context.Context, request *http.Request, body []byte, key string) error {
	a := c.spec.Auth
	if err := a.checkReach(request.URL); err != nil || a == nil {
		return err
	}
	switch {
	case a.Standard != "":
		return c.signWebhook(ctx, request, body, key)
	case a.AWS != "":
		return c.signForAWS(ctx, request, body)
	}
	var token string
	var err error
	if a.Bearer != "" {
		token, err = c.read(ctx, textOrSecret{secret: a.Bearer})
	} else {
		token, err = c.googleToken(ctx, string(a.Google))
		c.secrets = append(c.secrets, token)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	return err
}

func (c *call) signWebhook(ctx context.Context, request *http.Request, body []byte, key string) error {
	secret, err := c.read(ctx, textOrSecret{secret: c.spec.Auth.Standard})
	if err != nil {
		return err
	}
	signer, err := webhooks.NewWebhook(secret)
	if err != nil {
		return resource.Permanentf("secret %s: a Standard Webhooks key is whsec_ and then base64", c.spec.Auth.Standard)
	}
	now := c.env.Now()
	signature, err := signer.Sign(key, now, body)
	request.Header.Set(webhooks.HeaderWebhookID, key)
	request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(webhooks.HeaderWebhookSignature, signature)
	return resource.Permanent(err)
}

var regionInHost = lazy.Regexp(`[.-]([a-z]{2,4}(?:-gov|-de)?-[a-z]+-[0-9]{1,2})\.`)

// signingRegion is the last region that the host names. AWS's global endpoints name none, and are in us-east-1.
func signingRegion(u *url.URL, home string) string {
	if isAWSEndpoint(u) {
		return cmp.Or(home, "us-east-1")
	}
	// Each dot is doubled, so that one dot can end a match and start the next.
	if all := regionInHost().FindAllStringSubmatch(strings.ReplaceAll(u.Hostname(), ".", ".."), -1); all != nil {
		return all[len(all)-1][1]
	}
	return "us-east-1"
}

func (c *call) signForAWS(ctx context.Context, request *http.Request, body []byte) error {
	cfg, err := c.loadAWS()
	if err != nil {
		return resource.Permanent(err)
	}
	keys, err := cfg.Credentials.Retrieve(ctx)
	if err != nil {
		return fmt.Errorf("get AWS credentials: %w", err)
	}
	// The SDK hands out the old ones when it cannot renew them, and the endpoint's 403 would fail the step for good.
	if keys.Expired() {
		return errors.New("the AWS credentials have expired, and their source has given no new ones yet")
	}
	c.secrets = append(c.secrets, keys.SessionToken)
	service, digest := c.spec.Auth.AWS, fmt.Sprintf("%x", sha256.Sum256(body))
	request.Header.Set("X-Amz-Content-Sha256", digest)
	// S3 alone signs a path as it is sent, and every other service escapes it once more.
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = service == "s3" })
	return signer.SignHTTP(ctx, keys, request, digest, service, signingRegion(request.URL, cfg.Region), c.env.Now())
}

type tokenSource = googleauth.TokenProvider

func (p *provider) googleToken(ctx context.Context, audience string) (string, error) {
	source, err := p.google.get(audience, func() (tokenSource, error) {
		client := &http.Client{Transport: p.env.Transport(http.DefaultTransport), Timeout: callTimeout}
		if audience != googleAPIs {
			return idtoken.NewCredentials(&idtoken.Options{Audience: audience, Client: client})
		}
		scopes := []string{"https://www.googleapis.com/auth/cloud-platform"}
		return credentials.DetectDefault(&credentials.DetectOptions{Scopes: scopes, Client: client})
	})
	if err != nil {
		return "", resource.Permanentf("load Google credentials: %w", err)
	}
	token, err := source.Token(ctx)
	if err != nil {
		return "", fmt.Errorf("get a token from Google: %w", err)
	}
	return token.Value, nil
}
